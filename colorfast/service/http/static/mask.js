// Which pixels are sent: a random share of them, less those that the user has hidden.

const BRUSH_SHARE = 0.06; // Of the longer side.

export class Mask {
  #width;
  #brush;
  // A random number for each pixel, so that another share adds or hides pixels and changes no others.
  #ranks;

  constructor(width, height) {
    this.#width = width;
    this.#brush = BRUSH_SHARE * Math.max(width, height);
    this.#ranks = Array.from({ length: width * height }, Math.random);
  }

  kept(share) {
    return this.#ranks.map((rank) => rank < share);
  }

  // Hides everything near the line between two points.
  hide([fromX, fromY], [toX, toY]) {
    const [alongX, alongY] = [toX - fromX, toY - fromY];
    const squaredLength = alongX ** 2 + alongY ** 2 || 1;
    this.#ranks = this.#ranks.map((rank, at) => {
      const [x, y] = [(at % this.#width) + 0.5 - fromX, Math.floor(at / this.#width) + 0.5 - fromY];
      const nearest = Math.min(Math.max((x * alongX + y * alongY) / squaredLength, 0), 1);
      return Math.hypot(x - nearest * alongX, y - nearest * alongY) > this.#brush ? rank : Infinity;
    });
  }
}
