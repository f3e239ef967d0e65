// Numbers as the page writes them.

export const count = (value) => value.toLocaleString("en");

export const brief = (value) => String(Number(value.toPrecision(3)));

// Rounded down, so that the page never claims more than was proven.
export const provenRadius = (radius) => (Math.floor(1000 * radius + 1e-9) / 1000).toString();

export const levels = (radius) => `${Math.floor(255 * radius + 1e-9)} of 255 brightness levels`;

export function score(value) {
  return value > 0.99 ? "over 99%" : value < 0.01 ? "under 1%" : `${Math.round(100 * value)}%`;
}
