// What both halves of the page use. Text reaches the document through textContent alone.

export const byId = (id) => document.getElementById(id);

export function element(tag, textContent = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent, className });
}

export async function call(path, body) {
  const apiKey = byId("api-key").value.trim();
  const headers = apiKey ? { "X-API-Key": apiKey } : {};
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body });
  const answer = await response.json().catch(() => ({ error: `the server answered ${response.status}` }));
  if (answer.error) throw new Error(answer.error);
  return answer;
}

// Answers can arrive out of order. Each call of the result starts a turn, and returns a test for still being the last.
export function turns() {
  let latest = 0;
  return () => {
    const turn = ++latest;
    return () => turn === latest;
  };
}

export function listModels(select, models) {
  select.replaceChildren(...models.map((model) => new Option(model.name)));
}

export function listSamples(row, set, classes, onPick) {
  row.hidden = !classes?.length;
  const buttons = (classes ?? []).map((name) => {
    const picture = Object.assign(new Image(), { src: `samples/${set}/${encodeURIComponent(name)}/0.png`, alt: name });
    const button = Object.assign(element("button"), { title: name });
    button.append(picture);
    button.onclick = async () => {
      unpick(row);
      button.ariaPressed = "true";
      // The file itself, since a canvas may alter the few bits that an attack consists of.
      const file = await (await fetch(picture.src)).blob();
      if (button.ariaPressed) onPick(file, name);
    };
    return button;
  });
  row.lastElementChild.replaceChildren(...buttons);
}

export function unpick(within) {
  for (const button of within.closest("section").querySelectorAll("[aria-pressed]")) button.ariaPressed = null;
}

// `onMove` gets two points in the canvas's own pixels.
export function onDrag(canvas, onMove, onEnd) {
  const position = (event) => [
    (event.offsetX * canvas.width) / canvas.clientWidth,
    (event.offsetY * canvas.height) / canvas.clientHeight,
  ];
  let last = null;
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    onMove((last = position(event)), last);
  };
  canvas.onpointermove = (event) => last && onMove(last, (last = position(event)));
  canvas.onpointerup = canvas.onpointercancel = () => {
    if (last) onEnd();
    last = null;
  };
}
