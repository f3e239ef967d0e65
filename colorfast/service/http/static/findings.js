// What an answer means, in words. A finding is its title, its text, and "good", "warn", "bad" or no tone.

import { brief, levels, provenRadius } from "./numbers.js";

const WITHHELD = {
  suspicious: "is suspicious",
  unfamiliar: "is unfamiliar",
  outside_references: "seems to be of a class that the defense does not know",
  uncertified: "has no certificate at the full radius",
};

const mayBeAGuess = (answer) => answer.unfamiliar || answer.outside_references;

// Against the true label, which only a sample has.
export function verdict(answer, truth) {
  if (!truth || answer.withheld) return ["", ""];
  return answer.label === truth ? ["Right", mayBeAGuess(answer) ? "" : "good"] : [`Wrong: it is ${truth}`, "bad"];
}

// `attack` is for an attacked sample: the `original`'s answer, and the largest `change` to a pixel.
export function findings(model, answer, truth, attack) {
  if (answer.withheld) {
    return [["Withheld", `This server gives no label to a picture that ${WITHHELD[answer.withheld]}.`, "bad"]];
  }
  const doubtful = mayBeAGuess(answer) || answer.suspicious || (truth && answer.label !== truth);
  const room = attack?.original.label === answer.label ? attack.original.certified_epsilon : 0;
  const isCovered = room > 0 && attack.change <= room + 1e-9;
  return [isCovered ? foiled(answer, attack) : certificate(model, answer, doubtful), ...flags(answer, attack)];
}

function foiled(answer, { original, change }) {
  const left = answer.certified_epsilon;
  return [
    "Proven to withstand this attack",
    `The original's label is certified up to ${provenRadius(original.certified_epsilon)}, and the attack changed ` +
      `each pixel by at most ${brief(change)}.` + (left ? ` A further ${provenRadius(left)} is certified from here.` : ""),
  ];
}

function certificate(model, { certified_epsilon: radius }, doubtful) {
  if (!model.certifies) return ["No certificate", "This model never gives one. Its evidence is an audit: see below."];
  if (!radius) return ["No certificate", "The label may be right, but it is not proven to withstand an attack."];
  const promise = `No change of up to ${provenRadius(radius)} to each pixel (${levels(radius)}) can alter this label.`;
  if (radius < model.epsilon) return ["Partly certified", `${promise} The full radius is ${brief(model.epsilon)}.`];
  return doubtful ? ["Certified", `${promise} That does not make it right.`] : ["Certified", promise, "good"];
}

function flags(answer, attack) {
  const faint = answer.explanation?.faint;
  const unlike = "unlike those that the defense was built from";
  const oddity = faint && faint.score > faint.threshold ? "blank or faint" : unlike;
  const byAttack = (flag) => attack && !attack.original[flag];
  const suspicious = byAttack("suspicious")
    ? "The server has noticed the attack, since the model and the defense disagree."
    : "The model and the defense disagree as they do under attack. Have a person look if it matters.";
  const unfamiliar = byAttack("unfamiliar")
    ? `The attack's noise makes the picture ${unlike}.`
    : `The picture is ${oddity}, so the label may be a guess. Try a clearer one.`;
  const outside = "The model sees a class that the defense does not know, so no defended label may fit.";
  return [
    answer.suspicious && ["Suspicious", suspicious, "warn"],
    answer.unfamiliar && ["Unfamiliar", unfamiliar, "warn"],
    answer.outside_references && ["Outside the references", outside, "warn"],
  ].filter(Boolean);
}

// From `explain`.
export function reasons(model, { shortlist, ...scores }) {
  const choice = shortlist.length > 1 ? `${shortlist.join(", ")}. The model chose among them` : `only ${shortlist[0]}`;
  const guide = ["Shortlist", `A second network, the guide, is hard to fool. It allowed ${choice}.`];
  const names = { suspicious: "Disagreement", unfamiliar: "Distance from the nearest reference" };
  const measures = Object.entries(names).map(([flag, name]) => {
    const { score, threshold } = scores[flag];
    return [name, `${score === null ? "not a number" : brief(score)}, where over ${brief(threshold)} is ${flag}.`];
  });
  return ["guide", "hardened"].includes(model.key) ? [guide, ...measures] : measures;
}
