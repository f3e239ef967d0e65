// The Classify section: from the picture that the user chooses to the answers for it.

import { showAnswers, wipeAnswers } from "./answers.js";
import { framedDigit } from "./digit.js";
import { byId, listModels, onFile } from "./dom.js";
import { showFigures } from "./figures.js";
import { clearPad, onDrawing, showOnPad } from "./pad.js";
import { readPicture, wipe } from "./pictures.js";
import { classify, preview, studyAttack } from "./questions.js";
import { listSamples, markSample, samplePath } from "./samples.js";
import { request } from "./server.js";
import { Turns } from "./turns.js";

const turns = new Turns(byId("classify-status"), () => {
  wipeAnswers();
  wipe(byId("seen"));
});
let model, allowUndefended, set, classes, sample;

export function showClassifiers(served, samples) {
  const select = byId("classifier");
  allowUndefended = served.allow_undefended;
  listModels(select, served.classifiers);
  select.onchange = () => {
    const earlier = model;
    model = served.classifiers[select.selectedIndex];
    showFigures(model);
    if (model.name === earlier?.name) turns.again();
    else start(samples);
  };
  select.onchange();
}

function start(samples) {
  const fits = (name) => samples[`${name}-attacked`]?.every((label) => model.labels.includes(label));
  set = Object.keys(samples).find(fits);
  classes = samples[set] ?? [];
  byId("attack-box").hidden = !set;
  byId("draw").hidden = !byId("pad").classList.toggle("drawable", model.shape[0] === 1);
  showSamples();
  if (set) openSample(classes[0]);
  else startOwn(byId("draw").hidden ? "Upload a picture." : "Draw or upload a picture.");
}

function showSamples() {
  listSamples(byId("samples"), `${set}-${byId("attack").checked ? "attacked" : "original"}`, classes, openSample);
}

// With no `name`, the picture is the user's own.
function choose(name) {
  sample = name;
  const attacked = name && byId("attack").checked;
  markSample(byId("samples"), name);
  byId("frame-box").hidden = Boolean(name) || model.name !== "mnist";
  byId("seen-caption").textContent = attacked ? "Attacked, as the model sees it" : "As the model sees it";
}

function openSample(name) {
  choose(name);
  clearPad("The clean original");
  const attacked = byId("attack").checked;
  turns.run(async (signal) => {
    // The files themselves are sent, since a canvas may alter the few bits that an attack consists of.
    const load = (kind) => request(samplePath(`${set}-${kind}`, name), signal);
    const original = await load("original");
    showOnPad(await readPicture(original, signal));
    await answer(attacked ? await load("attacked") : original, signal, name, attacked && original);
  });
}

function startOwn(message, caption = "Your picture") {
  choose();
  clearPad(caption);
  turns.stop(message);
}

function openOwn(promisedFile, onPicture) {
  turns.run(async (signal) => {
    const file = await promisedFile;
    const picture = await readPicture(file, signal);
    if (picture) onPicture?.(picture);
    const framed = picture && !byId("frame-box").hidden && byId("frame").checked && (await framedDigit(picture));
    await answer(framed || file, signal);
  });
}

async function answer(file, signal, truth, original) {
  const seen = await preview(model, file, signal);
  Object.assign(byId("seen"), { width: seen.width, height: seen.height }).getContext("2d").drawImage(seen, 0, 0);
  const [defended, undefended, attack] = await Promise.all([
    classify(model, file, signal, { epsilon: "max", explain: allowUndefended }),
    allowUndefended ? classify(model, file, signal, { defended: false }) : null,
    original ? studyAttack(model, original, seen, signal) : null,
  ]);
  showAnswers(model, { defended, undefended, truth, attack });
}

onDrawing(() => {
  if (sample) choose();
  turns.stop("The answer comes when you lift the pen.");
}, openOwn);
onFile(byId("choose"), byId("upload"), (file) => {
  startOwn("");
  openOwn(file, showOnPad);
});
byId("draw").onclick = () => startOwn("Draw on the left square.", "Draw here");
byId("attack").onchange = () => {
  showSamples();
  openSample(sample ?? classes[0]);
};
byId("frame").onchange = () => turns.again();
