import { byId, call, listModels, listSamples, onDrag, turns } from "./shared.js";

const HIDDEN_COLOUR = [67, 80, 140];
const BRUSH = 0.08;
const nextTurn = turns();
// `ranks` has a random number for each position, so that moving the slider adds or hides pixels and changes no others.
let model, channels, height, width, pixels, ranks, kept;

export function showGenerators(generators, samples) {
  const select = byId("generator");
  listModels(select, generators);
  listSamples(byId("digits"), "digits", samples.digits, open);
  select.onchange = () => {
    model = generators[select.selectedIndex];
    [channels, height, width] = model.shape;
    for (const canvas of byId("reconstruct").querySelectorAll("canvas")) Object.assign(canvas, { width, height });
    ranks = Array.from({ length: width * height }, Math.random);
    pixels = null;
    byId("digits").querySelector("button").click();
  };
  select.onchange();
}

async function open(file) {
  const isLatest = nextTurn();
  const picture = await createImageBitmap(file);
  if (!isLatest()) return;
  const context = byId("original").getContext("2d", { willReadFrequently: true });
  context.drawImage(picture, 0, 0, width, height);
  const { data } = context.getImageData(0, 0, width, height);
  const area = width * height;
  pixels = Array.from({ length: channels * area }, (_, at) => data[4 * (at % area) + Math.floor(at / area)] / 255);
  maskAtRandom();
  reconstruct();
}

function paint(id, values, shown) {
  const image = new ImageData(width, height);
  ranks.forEach((_, at) => {
    const colour = [0, 1, 2].map((channel) => 255 * values[(channel % channels) * ranks.length + at]);
    image.data.set([...(!shown || shown[at] ? colour : HIDDEN_COLOUR), 255], 4 * at);
  });
  byId(id).getContext("2d").putImageData(image, 0, 0);
}

function maskAtRandom() {
  if (!pixels) return;
  kept = ranks.map((rank) => 100 * rank < byId("share").value);
  paint("measured", pixels, kept);
}

function hide(_, [x, y]) {
  if (!pixels) return;
  const distance = (at) => Math.hypot((at % width) + 0.5 - x, Math.floor(at / width) + 0.5 - y);
  kept = kept.map((shown, at) => shown && distance(at) > BRUSH * width);
  paint("measured", pixels, kept);
}

async function reconstruct() {
  if (!pixels) return;
  const isLatest = nextTurn();
  const indices = [...pixels.keys()].filter((at) => kept[at % kept.length]);
  const body = JSON.stringify({ measurements: indices.map((at) => pixels[at]), operator: { kind: "mask", indices } });
  try {
    const answer = await call(`reconstruct?${new URLSearchParams({ model: model.name })}`, body);
    if (!isLatest()) return;
    paint("reconstructed", answer.pixels);
    const error = pixels.reduce((sum, value, at) => sum + (value - answer.pixels[at]) ** 2, 0) / pixels.length;
    const quality = error > 1e-6 ? `PSNR ${(-10 * Math.log10(error)).toFixed(1)} dB` : "no visible error";
    byId("fit").textContent =
      `From ${indices.length} of ${pixels.length} values: ${quality}, residual ${answer.residual.toFixed(3)}.` +
      (answer.fits_prior ? "" : " These measurements are unlike those of the model's images.");
  } catch (error) {
    if (!isLatest()) return;
    byId("reconstructed").getContext("2d").clearRect(0, 0, width, height);
    byId("fit").textContent = error.message;
  }
}

onDrag(byId("measured"), hide, reconstruct);
byId("share").oninput = maskAtRandom;
byId("share").onchange = reconstruct;
