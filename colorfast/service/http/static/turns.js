// One job at a time for a part of the page, so that an answer always belongs to what is on screen.

import { element } from "./dom.js";

const PAUSE_MILLISECONDS = 200;

export class Turns {
  #status;
  #wipe;
  #controller = new AbortController();
  #job = null;

  // `status` is the line that says what is going on. `wipe` takes the last answer off the screen.
  constructor(status, wipe = () => {}) {
    this.#status = status;
    this.#wipe = wipe;
  }

  // Ends the job in hand, and shows `message` in place of its answer.
  stop(message) {
    this.#controller.abort();
    this.#job = null;
    this.#wipe();
    this.#say(null, message);
  }

  // `job` gets a signal that fires when it is out of date, and may return a message.
  async run(job) {
    this.stop("");
    this.#job = job;
    this.#say("waiting", "Waiting for the server…");
    const { signal } = (this.#controller = new AbortController());
    try {
      const message = await job(signal);
      if (!signal.aborted) this.#say(null, message ?? "");
    } catch (error) {
      if (signal.aborted) return;
      this.#say("failed", `${error.message} `, element("button", { onclick: () => this.again() }, "Try again"));
    }
  }

  again() {
    if (this.#job) this.run(this.#job);
  }

  #say(state, ...parts) {
    this.#status.className = `status ${state ?? ""}`;
    this.#status.replaceChildren(...parts.filter(Boolean));
  }
}

// A job that starts with this is sent once for a whole run of keystrokes or slider steps.
export async function pause(signal) {
  await new Promise((resolve) => setTimeout(resolve, PAUSE_MILLISECONDS));
  signal.throwIfAborted();
}
