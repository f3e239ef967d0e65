import { byId, call, element, listModels, listSamples, onDrag, turns, unpick } from "./shared.js";

const pad = byId("pad");
const pen = Object.assign(pad.getContext("2d"), { strokeStyle: "white", lineWidth: 22, lineCap: "round" });
const nextTurn = turns();
let model, allowUndefended;

export function showClassifiers(served, samples) {
  const select = byId("classifier");
  allowUndefended = served.allow_undefended;
  listModels(select, served.classifiers);
  select.onchange = () => {
    model = served.classifiers[select.selectedIndex];
    const fits = (name) => samples[name].every((label) => model.labels.includes(label));
    const set = Object.keys(samples).find(fits);
    listSamples(byId("clean"), set, samples[set], open);
    listSamples(byId("attacked"), `${set}-attacked`, samples[`${set}-attacked`], open);
    showAudit(model.audit);
    clear();
    (byId("attacked").querySelector("button") ?? byId("clean").querySelector("button"))?.click();
  };
  select.onchange();
}

function clear() {
  nextTurn();
  unpick(pad);
  pen.fillRect(0, 0, pad.width, pad.height);
  for (const card of ["undefended", "defended"]) showCard(card, "–", [["Draw, upload or pick an image."]]);
}

async function open(file, truth) {
  const isLatest = classify(file, truth);
  // The server reads formats that the browser cannot show.
  const picture = await createImageBitmap(file).catch(() => null);
  if (!isLatest()) return;
  pen.fillRect(0, 0, pad.width, pad.height);
  if (!picture) return;
  const scale = pad.width / Math.max(picture.width, picture.height);
  const [width, height] = [picture.width * scale, picture.height * scale];
  pen.imageSmoothingEnabled = scale < 1;
  pen.drawImage(picture, (pad.width - width) / 2, (pad.height - height) / 2, width, height);
}

function classify(file, truth) {
  const isLatest = nextTurn();
  const ask = (card, defended) => {
    byId(card).ariaBusy = "true";
    call(`classify?${new URLSearchParams({ model: model.name, defended })}`, file).then(
      (answer) => isLatest() && showCard(card, answer.label ?? "No label", findings(answer, truth)),
      (error) => isLatest() && showCard(card, "–", [[error.message, "bad"]]),
    );
  };
  ask("defended", true);
  if (allowUndefended) ask("undefended", false);
  else showCard("undefended", "–", [["This server gives defended answers only."]]);
  return isLatest;
}

function findings(answer, truth) {
  const lines = [];
  const reason = answer.withheld === "outside_references" ? "of a class that has no references" : answer.withheld;
  if (reason) lines.push([`Withheld by this server, as the image is ${reason}`, "bad"]);
  else if (truth) lines.push(answer.label === truth ? ["Right", "good"] : [`Wrong: the true label is ${truth}`, "bad"]);
  if (!answer.defended) return [...lines, ["The protected model on its own"]];
  if (answer.certified_epsilon) {
    lines.push([`Certified: no change of up to ${number(answer.certified_epsilon)} a pixel alters this label`, "good"]);
  } else lines.push([model.certifies ? `Not certified at ${number(model.epsilon)}` : "This model gives no certificates"]);
  if (answer.suspicious) lines.push(["Suspicious: the model and the defense disagree", "warn"]);
  if (answer.unfamiliar) lines.push(["Unfamiliar: far from every reference", "warn"]);
  if (answer.outside_references) lines.push(["The model sees a class that has no references", "warn"]);
  return lines;
}

function showCard(id, label, lines) {
  byId(id).ariaBusy = null;
  byId(id).querySelector("output").textContent = label;
  byId(id).querySelector("ul").replaceChildren(...lines.map(([text, tone]) => element("li", text, tone)));
}

const number = (value) => Number(value.toPrecision(3));

function showAudit(audit) {
  const figures = [
    ["Clean, undefended", audit?.undefended],
    ["Clean, defended", audit?.clean],
    ["Under attack", audit?.worst_case],
    ["Under attack, lower bound", audit?.worst_case_lower_bound],
    ["Right and certified", audit?.certified],
  ].filter(([, value]) => typeof value === "number");
  byId("audit").querySelector("dl").replaceChildren(...figures.map(([name, value]) => {
    const figure = element("div");
    figure.append(element("dt", name), element("dd", `${value.toFixed(1)}%`));
    return figure;
  }));
  const stops = `Built to stop a ${model.threat} attacker.`;
  byId("audit").querySelector("p").textContent = audit
    ? `Audited accuracy on ${audit.images.toLocaleString("en")} images, ${audit.attacked_images.toLocaleString("en")} of ` +
      `them under the worst of ${audit.attacks.length} attacks at radius ${number(audit.epsilon)}. ${stops} ` +
      "A certificate promises a stable label, not a right one."
    : `This model has not been audited. ${stops}`;
}

function stroke(from, to) {
  nextTurn();
  unpick(pad);
  pen.beginPath();
  pen.moveTo(...from);
  pen.lineTo(...to);
  pen.stroke();
}

onDrag(pad, stroke, () => pad.toBlob((file) => classify(file)));
byId("clear").onclick = clear;
byId("choose").onclick = () => byId("upload").click();
byId("upload").onchange = ({ target }) => {
  unpick(pad);
  if (target.files.length) open(target.files[0]);
  target.value = "";
};
