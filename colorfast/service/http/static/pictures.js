// Between files, canvases and numbers.

// Null for a file that the browser cannot read. The server knows more formats.
export async function readPicture(file, signal) {
  const picture = await createImageBitmap(file).catch(() => null);
  signal.throwIfAborted();
  return picture;
}

// The width and height with which `picture` just fits into a square.
export function fitted(picture, side) {
  const scale = side / Math.max(picture.width, picture.height);
  return [picture.width, picture.height].map((length) => Math.max(Math.round(length * scale), 1));
}

export function resized(picture, width, height, background = "black") {
  const canvas = new OffscreenCanvas(width, height);
  const context = canvas.getContext("2d", { willReadFrequently: true });
  Object.assign(context, { fillStyle: background, imageSmoothingQuality: "high" });
  context.fillRect(0, 0, width, height);
  context.drawImage(picture, 0, 0, width, height);
  return canvas;
}

// A canvas's values from 0 to 1, in grey or one colour after another.
export function valuesOf(canvas, channels) {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const area = data.length / 4;
  const grey = (_, at) => (0.299 * data[4 * at] + 0.587 * data[4 * at + 1] + 0.114 * data[4 * at + 2]) / 255;
  const colour = (_, at) => data[4 * (at % area) + Math.floor(at / area)] / 255;
  return Array.from({ length: channels * area }, channels === 1 ? grey : colour);
}

// The reverse of `valuesOf`. Where `shown` is false, the canvas's background shows through.
export function paint(canvas, values, shown = null) {
  const image = new ImageData(canvas.width, canvas.height);
  const area = canvas.width * canvas.height;
  for (let at = 0; at < area; at++) {
    for (const colour of [0, 1, 2]) image.data[4 * at + colour] = 255 * values[(colour * area + at) % values.length];
    image.data[4 * at + 3] = !shown || shown[at] ? 255 : 0;
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

export function wipe(canvas) {
  canvas.getContext("2d").clearRect(0, 0, canvas.width, canvas.height);
}

// The most by which a pixel differs between two pictures of one size.
export function largestChange(...pictures) {
  const [one, other] = pictures.map((picture) => valuesOf(resized(picture, picture.width, picture.height), 3));
  return one.reduce((most, value, at) => Math.max(most, Math.abs(value - other[at])), 0);
}
