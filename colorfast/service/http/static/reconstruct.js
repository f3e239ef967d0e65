// The Reconstruct section: from a picture and a mask to the server's answer.

import { byId, listModels, onDrag } from "./dom.js";
import { Mask } from "./mask.js";
import { count } from "./numbers.js";
import { paint, readPicture, resized, valuesOf, wipe } from "./pictures.js";
import { listSamples, markSample, samplePath } from "./samples.js";
import { request } from "./server.js";
import { pause, Turns } from "./turns.js";

const turns = new Turns(byId("reconstruct-status"), () => wipe(byId("reconstructed")));
const canvases = byId("reconstruct").querySelectorAll("canvas");
let model, shape, pixels, mask;

export function showGenerators(generators, samples) {
  const select = byId("generator");
  listModels(select, generators);
  select.onchange = () => {
    const earlier = model;
    model = generators[select.selectedIndex];
    if (model.name === earlier?.name) return turns.again();
    listSamples(byId("digits"), "digits", samples.digits, openSample);
    openSample(samples.digits[0]);
  };
  select.onchange();
}

function openSample(name) {
  markSample(byId("digits"), name);
  open((signal) => request(samplePath("digits", name), signal));
}

function open(load) {
  pixels = null;
  canvases.forEach(wipe);
  turns.run(async (signal) => {
    const picture = await readPicture(await load(signal), signal);
    const [channels, height, width] = (shape = model.shape);
    for (const canvas of canvases) Object.assign(canvas, { width, height });
    pixels = valuesOf(resized(picture, width, height), channels);
    mask = new Mask(width, height);
    paint(byId("original"), pixels);
    reconstruct();
  });
}

function showMask() {
  const kept = mask.kept(byId("share").value / 100);
  paint(byId("measured"), pixels, kept);
  return kept;
}

function reconstruct() {
  byId("percentage").textContent = `${byId("share").value}%`;
  if (!pixels) return;
  const kept = showMask();
  if (!kept.includes(true)) return turns.stop("Every pixel is hidden, so there is nothing to send. Press Reset.");
  turns.run(async (signal) => {
    await pause(signal);
    const indices = [...pixels.keys()].filter((at) => kept[at % kept.length]);
    const problem = { measurements: indices.map((at) => pixels[at]), operator: { kind: "mask", indices } };
    const answer = await request("reconstruct", signal, { model: model.name }, JSON.stringify(problem));
    paint(byId("reconstructed"), answer.pixels);
    return describe(answer, kept);
  });
}

function describe(answer, kept) {
  const error = pixels.reduce((sum, value, at) => sum + (value - answer.pixels[at]) ** 2, 0) / pixels.length;
  const quality = `PSNR ${(-10 * Math.log10(error)).toFixed(1)} dB: higher is nearer the original, and over 30 is hard to tell from it`;
  return (
    `From ${count(kept.filter(Boolean).length)} of ${count(kept.length)} pixels. ${error > 1e-6 ? quality : "No visible error"}.` +
    (answer.fits_prior ? "" : " This picture is unlike those that the model learned from, so do not trust the result.")
  );
}

function hide(from, to) {
  if (!pixels) return;
  mask.hide(from, to);
  showMask();
  turns.stop("The answer comes when you let go.");
}

onDrag(byId("measured"), hide, reconstruct);
byId("share").oninput = reconstruct;
byId("reset").onclick = () => {
  byId("share").value = byId("share").defaultValue;
  if (pixels) mask = new Mask(shape[2], shape[1]);
  reconstruct();
};
reconstruct();
