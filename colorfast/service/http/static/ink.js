// Finds the strokes in a grey picture, whatever the colour of the paper and however unevenly it is lit.
// A plane is `{ values, width, height }`, row by row.

const LEAST_CONTRAST = 0.08;
const INK_SHARE = 0.4; // Of the darkest ink, above which a pixel is part of a stroke.
const SPECK_SHARE = 0.08; // Of the largest stroke, below which a mark is dirt.

// A plane of 1 on the strokes and 0 elsewhere, or null for a blank picture.
export function findInk(plane) {
  const dark = hasLightInk(plane) ? { ...plane, values: plane.values.map((value) => 1 - value) } : plane;
  // Spreading the paper and shrinking it back fills in whatever is thin, and leaves shadows as they were.
  const size = Math.ceil(Math.max(plane.width, plane.height) / 3);
  const paper = shrink(spread(dark, size), size);
  const depths = dark.values.map((value, at) => paper.values[at] - value);
  const [deepest] = quantiles(depths, 0.9995);
  if (deepest < LEAST_CONTRAST) return null;
  return withoutSpecks({ ...plane, values: depths.map((depth) => +(depth > INK_SHARE * deepest)) });
}

// Most of a picture is paper, so the ink is the extreme that lies further from the median.
export function hasLightInk({ values }) {
  const [low, median, high] = quantiles(values, 0.0005, 0.5, 0.9995);
  return high - median > median - low;
}

// The largest value in each square of that size that touches the plane, which grows by `size` − 1.
export const spread = (plane, size) => slide(slide(plane, size, Math.max, 1), size, Math.max, 1);
const shrink = (plane, size) => slide(slide(plane, size, Math.min, -1), size, Math.min, -1);

// Along the rows only. The result is transposed, so that a second call does the columns.
function slide({ values, width, height }, size, pick, growth) {
  const length = width + growth * (size - 1);
  const result = new Float32Array(length * height);
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < length; x++) {
      const start = growth > 0 ? x - size + 1 : x;
      const end = y * width + Math.min(start + size, width);
      let at = y * width + Math.max(start, 0);
      let found = values[at];
      while (++at < end) found = pick(found, values[at]);
      result[x * height + y] = found;
    }
  }
  return { values: result, width: height, height: length };
}

function quantiles(values, ...shares) {
  const sorted = Float32Array.from(values).sort();
  return shares.map((share) => sorted[Math.round(share * (sorted.length - 1))]);
}

function withoutSpecks(plane) {
  const { width } = plane;
  const unvisited = new Set([...plane.values.keys()].filter((at) => plane.values[at]));
  const marks = [];
  for (const start of unvisited) {
    const mark = [start];
    unvisited.delete(start);
    for (const at of mark) {
      const columns = [-1, 0, 1].filter((step) => (at % width) + step >= 0 && (at % width) + step < width);
      const neighbours = columns.flatMap((step) => [at + step - width, at + step, at + step + width]);
      mark.push(...neighbours.filter((neighbour) => unvisited.delete(neighbour)));
    }
    marks.push(mark);
  }
  const largest = marks.reduce((most, mark) => Math.max(most, mark.length), 0);
  const values = new Float32Array(plane.values.length);
  for (const at of marks.filter((mark) => mark.length >= SPECK_SHARE * largest).flat()) values[at] = 1;
  return { ...plane, values };
}
