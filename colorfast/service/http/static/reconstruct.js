// The Reconstruct section: from a picture and a mask to the server's answer.

import { byId, listModels, onDrag, onFile } from "./dom.js";
import { Mask } from "./mask.js";
import { count } from "./numbers.js";
import { fitted, paint, readPicture, resized, valuesOf, wipe } from "./pictures.js";
import { listSamples, markSample, samplePath } from "./samples.js";
import { request } from "./server.js";
import { pause, Turns } from "./turns.js";

const PHOTO_SIDE = 256; // Larger photos are shrunk to this, so that the answer comes soon.

const turns = new Turns(byId("reconstruct-status"), () => wipe(byId("reconstructed")));
const canvases = byId("reconstruct").querySelectorAll("canvas");
const takesAnySize = (generator) => !generator.shape;
let model, shape, pixels, mask, photo;

export function showGenerators(generators, samples) {
  const select = byId("generator");
  listModels(select, generators);
  const start = () => {
    model = generators[select.selectedIndex];
    listSamples(byId("digits"), "digits", takesAnySize(model) ? [] : samples.digits, openSample);
    if (!takesAnySize(model)) openSample(samples.digits[0]);
    else open(photo && (() => photo));
  };
  select.onchange = start;
  byId("choose-photo").hidden = !generators.some(takesAnySize);
  onFile(byId("choose-photo"), byId("photo"), (file) => {
    photo = file;
    if (!takesAnySize(model)) select.value = generators.find(takesAnySize).name;
    start();
  });
  if (select.value === model?.name) turns.again();
  else start();
}

function openSample(name) {
  markSample(byId("digits"), name);
  open((signal) => request(samplePath("digits", name), signal));
}

// `load` gives the picture's file. Without it there is no picture yet.
function open(load) {
  pixels = null;
  canvases.forEach(wipe);
  if (!load) return turns.stop("Press “Your photo” to choose a picture.");
  turns.run(async (signal) => {
    const picture = await readPicture(await load(signal), signal);
    if (!picture) throw new Error("This browser cannot read that file. Try a JPEG or a PNG.");
    const side = Math.min(Math.max(picture.width, picture.height), PHOTO_SIDE);
    shape = takesAnySize(model) ? [3, ...fitted(picture, side).reverse()] : model.shape;
    const [channels, height, width] = shape;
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
    const answer = await request("reconstruct", signal, { model: model.name, shape }, JSON.stringify(problem));
    paint(byId("reconstructed"), answer.pixels);
    return describe(answer, kept);
  });
}

function describe(answer, kept) {
  const error = pixels.reduce((sum, value, at) => sum + (value - answer.pixels[at]) ** 2, 0) / pixels.length;
  const psnr = (-10 * Math.log10(error)).toFixed(1);
  return [
    `From ${count(kept.filter(Boolean).length)} of ${count(kept.length)} pixels.`,
    error > 1e-6 ? `PSNR ${psnr} dB: higher is nearer the original, and over 30 is close.` : "No visible error.",
    answer.fits_prior ? "" : "This picture is unlike those that the model learned from, so do not trust the result.",
  ].join(" ");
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
