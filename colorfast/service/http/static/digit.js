// Makes a drawing or a photo of a digit look like MNIST's: light on black, in a box of 20 pixels, with its centre of
// mass in the middle of 28.

import { findInk, hasLightInk, spread } from "./ink.js";
import { fitted, paint, resized, valuesOf } from "./pictures.js";

const SIDE = 28;
const BOX = 20;
const WORKING_SIDE = 280;
const STROKE_SHARE = 0.11; // Of the box. Thinner strokes are widened to this.

// Null for a picture to be sent as it is: a blank one, or one in MNIST's form, which may hold an attack.
export async function framedDigit(picture) {
  const [width, height] = fitted(picture, WORKING_SIDE);
  // Both black and white ink stand out on grey, where the picture is transparent.
  const plane = { values: valuesOf(resized(picture, width, height, "grey"), 1), width, height };
  if (picture.width === SIDE && picture.height === SIDE && hasLightInk(plane)) return null;
  const ink = findInk(plane);
  return ink && centred(widened(cropped(ink))).convertToBlob();
}

function cropped({ values, width }) {
  const inked = [...values.keys()].filter((at) => values[at]);
  const [top, bottom] = [inked[0], inked.at(-1)].map((at) => Math.floor(at / width));
  const columns = new Set(inked.map((at) => at % width));
  const [left, right] = [Math.min(...columns), Math.max(...columns)];
  const inside = (_, at) => at >= top * width && at < (bottom + 1) * width && at % width >= left && at % width <= right;
  return { values: values.filter(inside), width: right - left + 1, height: bottom - top + 1 };
}

function widened(ink) {
  const { values, width, height } = ink;
  // A stroke's area is its width times its length, and about one pixel for each step along it ends a run of ink.
  const area = values.filter(Boolean).length;
  const length = values.filter((value, at) => value && !(values[at + 1] && values[at + width])).length;
  return spread(ink, Math.max(Math.round(STROKE_SHARE * Math.max(width, height) - area / length), 0) + 1);
}

function centred({ values, width, height }) {
  const mass = values.filter(Boolean).length;
  const mean = (place) => values.reduce((sum, value, at) => sum + value * (place(at) + 0.5), 0) / mass;
  const [x, y] = [mean((at) => at % width), mean((at) => Math.floor(at / width))];
  const digit = paint(new OffscreenCanvas(width, height), values);
  const [boxWidth, boxHeight] = fitted(digit, BOX);
  const canvas = new OffscreenCanvas(SIDE, SIDE);
  const context = canvas.getContext("2d");
  // MNIST counts pixel 14 as the middle, and that pixel's own centre is at 14.5.
  const corner = [(x / width) * boxWidth, (y / height) * boxHeight].map((at) => Math.round(SIDE / 2 + 0.5 - at));
  context.fillRect(0, 0, SIDE, SIDE);
  context.drawImage(resized(digit, boxWidth, boxHeight), ...corner);
  return canvas;
}
