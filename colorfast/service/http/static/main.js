import { showClassifiers } from "./classify.js";
import { showGenerators } from "./reconstruct.js";
import { byId, call, turns } from "./shared.js";

const nextTurn = turns();

async function load() {
  const isLatest = nextTurn();
  try {
    const [served, samples] = await Promise.all([call("models"), call("samples/")]);
    if (!isLatest()) return;
    byId("problem").textContent = "";
    byId("classify").hidden = served.only === "reconstruct" || !served.classifiers.length;
    byId("reconstruct").hidden = served.only === "classify" || !served.generators.length;
    if (!byId("classify").hidden) showClassifiers(served, samples);
    if (!byId("reconstruct").hidden) showGenerators(served.generators, samples);
  } catch (error) {
    if (isLatest()) byId("problem").textContent = `The models cannot be listed: ${error.message}`;
  }
}

byId("api-key").onchange = load;
load();
