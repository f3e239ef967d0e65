// The rows of built-in pictures.

import { element } from "./dom.js";

export const samplePath = (set, name) => `samples/${set}/${encodeURIComponent(name)}/0.png`;

export function listSamples(row, set, classes, onPick) {
  const buttons = classes.map((name) => {
    const picture = element("img", { src: samplePath(set, name), alt: name });
    return element("button", { title: name, onclick: () => onPick(name) }, picture);
  });
  row.replaceChildren(...buttons);
}

// With no `name`, none is marked.
export function markSample(row, name) {
  for (const button of row.children) button.ariaPressed = button.title === name;
}
