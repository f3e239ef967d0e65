// What is known of a classifier as a whole: its radius and its audit.

import { byId, element } from "./dom.js";
import { brief, count, levels } from "./numbers.js";

export function showFigures(model) {
  const { name, audit, epsilon } = model;
  const [heading, table, note] = byId("audit").children;
  byId("radius").textContent = `${name} was built for ${brief(epsilon)}, or ${levels(epsilon)}.`;
  heading.textContent = `How often ${name} is right`;
  table.hidden = !audit;
  table.tBodies[0].replaceChildren(...(audit ? rows(model, audit) : []));
  note.textContent = remarks(model, audit).filter(Boolean).join(" ");
}

function rows(model, audit) {
  const pictures = (number) => `${count(number ?? 0)} pictures`;
  const attacked = `${pictures(audit.attacked_images)}; at least ${audit.worst_case_lower_bound}% with 95% confidence`;
  const figures = [
    ["Not attacked", pictures(audit.images), audit.undefended_same_classes ?? audit.undefended, audit.clean],
    ["Attacker knows the model", pictures(audit.transferred_images), audit.transferred_undefended, audit.transferred],
    ["Attacker knows the defense too", attacked, null, audit.worst_case],
    ["Right and certified", pictures(audit.images), null, model.certifies ? audit.certified : null],
  ];
  const cell = (value) => element("td", {}, typeof value === "number" ? `${value.toFixed(1)}%` : "–");
  const row = ([title, sample, ...values]) =>
    element("tr", {}, element("th", { scope: "row" }, title, element("small", {}, sample)), ...values.map(cell));
  return figures.filter((each) => typeof each.at(-1) === "number").map(row);
}

function remarks(model, audit) {
  const narrow = model.threat === "transfer" && "It was built only to stop attackers who do not know the defense.";
  if (!audit) return ["This model has not been audited, so there are no figures. Run colorfast audit on it.", narrow];
  const origin = [audit.date && ` on ${audit.date}`, audit.data && `, with test pictures from ${audit.data}`];
  return [
    `Measured by an audit${origin.filter(Boolean).join("")}. It attacked at radius ${brief(audit.epsilon)}.`,
    model.labels.length < model.outputs && `Unattacked, both choose among the same ${model.labels.length} classes.`,
    audit.passed === false && "The model failed that audit.",
    audit.not_run?.length && "Some attacks could not run, so the figures under attack may be too high.",
    narrow,
  ];
}
