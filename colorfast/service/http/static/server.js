// Requests to the server, with their failures in plain words.

import { byId } from "./dom.js";

const PATIENCE_SECONDS = 60;

// With a `body` it is a POST. The answer is parsed if it is JSON, and otherwise a file.
export async function request(path, signal, query = {}, body = undefined) {
  const apiKey = byId("api-key").value.trim();
  if (/[^!-~]/.test(apiKey)) throw keyProblem(apiKey);
  const { status, answer } = await exchange(`${path}?${new URLSearchParams(query)}`, {
    method: body ? "POST" : "GET",
    headers: apiKey ? { "X-API-Key": apiKey } : {},
    body,
    signal: AbortSignal.any([signal, AbortSignal.timeout(1000 * PATIENCE_SECONDS)]),
  });
  signal.throwIfAborted();
  if (status === 200) return answer;
  if (status === 401) throw keyProblem(apiKey);
  throw Object.assign(new Error(`The server says: ${answer.error ?? `error ${status}`}.`), { status });
}

async function exchange(url, options) {
  try {
    const response = await fetch(url, options);
    const isJson = response.headers.get("content-type")?.includes("json");
    return { status: response.status, answer: await (isJson ? response.json() : response.blob()) };
  } catch (error) {
    if (error.name === "TimeoutError") throw new Error(`The server gave no answer in ${PATIENCE_SECONDS} seconds.`);
    throw new Error("The server cannot be reached.");
  }
}

function keyProblem(apiKey) {
  byId("key-box").hidden = false;
  const problem = apiKey ? "The server does not accept this API key." : "This server needs an API key.";
  return new Error(`${problem} Ask whoever runs it for one, and paste it at the top of the page.`);
}
