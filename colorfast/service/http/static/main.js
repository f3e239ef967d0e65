// Finds out what the server has, at the start and whenever the API key changes.

import { showClassifiers } from "./classify.js";
import { byId } from "./dom.js";
import { showGenerators } from "./reconstruct.js";
import { request } from "./server.js";
import { pause, Turns } from "./turns.js";

const turns = new Turns(byId("server-status"));

async function load(signal) {
  const [served, samples] = await Promise.all([request("models", signal), request("samples/", signal)]);
  byId("classify").hidden = served.only === "reconstruct" || !served.classifiers.length;
  byId("reconstruct").hidden = served.only === "classify" || !served.generators.length;
  if (!byId("classify").hidden) showClassifiers(served, samples);
  if (!byId("reconstruct").hidden) showGenerators(served.generators, samples);
}

byId("api-key").oninput = () => turns.run((signal) => pause(signal).then(() => load(signal)));
turns.run(load);
