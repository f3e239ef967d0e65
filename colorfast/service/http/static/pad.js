// The canvas that shows the user's picture, and takes their drawing.

import { byId, onDrag } from "./dom.js";
import { fitted } from "./pictures.js";

const pad = byId("pad");
const pen = Object.assign(pad.getContext("2d"), { strokeStyle: "white", lineWidth: 20, lineCap: "round" });
let holdsDrawing = false;

export function clearPad(caption) {
  holdsDrawing = false;
  pen.fillRect(0, 0, pad.width, pad.height);
  byId("pad-caption").textContent = caption;
}

export function showOnPad(picture) {
  const [width, height] = fitted(picture, pad.width);
  Object.assign(pen, { imageSmoothingEnabled: width < picture.width, imageSmoothingQuality: "high" });
  pen.drawImage(picture, (pad.width - width) / 2, (pad.height - height) / 2, width, height);
}

// `onDrawn` gets a promise of the drawing's file. A first stroke replaces any other picture.
export function onDrawing(onStroke, onDrawn) {
  function stroke(from, to) {
    if (!holdsDrawing) clearPad("Your drawing");
    holdsDrawing = true;
    pen.beginPath();
    pen.moveTo(...from);
    pen.lineTo(...to);
    pen.stroke();
    onStroke();
  }
  onDrag(pad, stroke, () => onDrawn(new Promise((resolve) => pad.toBlob(resolve))));
}
