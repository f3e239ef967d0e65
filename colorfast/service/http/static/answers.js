// The two cards, and the findings below them.

import { byId, element } from "./dom.js";
import { findings, reasons, verdict } from "./findings.js";
import { score } from "./numbers.js";

export function wipeAnswers() {
  showCard("undefended", "–");
  showCard("defended", "–");
  byId("findings").replaceChildren();
  byId("reasons").hidden = true;
}

// `undefended` is null where the server does not give it.
export function showAnswers(model, { defended, undefended, truth, attack }) {
  for (const [id, answer] of Object.entries({ defended, undefended })) {
    if (answer) showCard(id, answer.label ?? "No label", verdict(answer, truth), answer.top ?? []);
    else showCard(id, "–", ["This server gives defended answers only.", ""]);
  }
  list(byId("findings"), findings(model, defended, truth, attack));
  byId("reasons").hidden = !defended.explanation;
  if (defended.explanation) list(byId("reasons").lastElementChild, reasons(model, defended.explanation));
}

function showCard(id, label, [text, tone] = ["", ""], top = []) {
  const [, output, remark, scores] = byId(id).children;
  output.textContent = label;
  Object.assign(remark, { textContent: text, className: tone });
  const shown = top.filter((each, rank) => !rank || each.score >= 0.01);
  scores.replaceChildren(...shown.map((each) => element("span", {}, `${each.label}: ${score(each.score)}`)));
}

function list(target, lines) {
  const item = ([title, text, className = ""]) => element("li", {}, element("b", { className }, `${title}: `), text);
  target.replaceChildren(...lines.map(item));
}
