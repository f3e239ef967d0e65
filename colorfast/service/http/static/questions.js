// What the page asks the server about one picture.

import { largestChange, readPicture } from "./pictures.js";
import { request } from "./server.js";

const TOP = 3;

// The picture as the model gets it, decoded and resized by the server.
export async function preview(model, file, signal) {
  return readPicture(await request("preview", signal, { model: model.name }, file), signal);
}

export async function classify(model, file, signal, options) {
  const ask = (more) => request("classify", signal, { model: model.name, ...options, ...more }, file);
  // A bundle of format 1 has no scores, and refuses `top`.
  return ask({ top: TOP }).catch((error) => (error.status === 400 ? ask() : Promise.reject(error)));
}

// How the `original` of an attacked sample is answered, and how far the attack went from it.
export async function studyAttack(model, original, seen, signal) {
  const [answer, clean] = await Promise.all([
    classify(model, original, signal, { epsilon: "max" }),
    preview(model, original, signal),
  ]);
  return { original: answer, change: largestChange(clean, seen) };
}
