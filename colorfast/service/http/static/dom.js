// Small helpers for the document. Text reaches it as text nodes alone.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// The choice stays if it is still offered.
export function listModels(select, models) {
  const chosen = select.value;
  select.replaceChildren(...models.map(({ name }) => new Option(name, name, false, name === chosen)));
}

export function onFile(button, input, handle) {
  button.onclick = () => input.click();
  input.onchange = () => {
    if (input.files.length) handle(input.files[0]);
    input.value = "";
  };
}

// `onMove` gets two points in the canvas's own pixels. Only a canvas of the class "drawable" takes drags.
export function onDrag(canvas, onMove, onEnd) {
  const position = (event) => [
    (event.offsetX * canvas.width) / canvas.clientWidth,
    (event.offsetY * canvas.height) / canvas.clientHeight,
  ];
  let last = null;
  canvas.onpointerdown = (event) => {
    if (!canvas.classList.contains("drawable") || !event.isPrimary || event.button) return;
    canvas.setPointerCapture(event.pointerId);
    onMove((last = position(event)), last);
  };
  canvas.onpointermove = (event) => last && event.isPrimary && onMove(last, (last = position(event)));
  canvas.onlostpointercapture = (event) => {
    if (!last || !event.isPrimary) return;
    last = null;
    onEnd();
  };
}
