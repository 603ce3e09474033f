// The process behind the page: what it is, how it is doing, and its samples.

import { get, reason } from "./api.js";
import { byId, h, patch } from "./dom.js";
import { setClock } from "./format.js";
import { badge, notice } from "./parts.js";
import { poll } from "./poll.js";
import { line } from "./text.js";

const kept = 15 * 60_000;

export const process = {
  /** Empty for a relay. */
  group: "",
  /** @type {import("./api.js").Sample[]} */
  samples: [],
  /** Has the event "news" after each poll. */
  events: new EventTarget(),
};

const program = () => (process.group ? "consumer" : "relay");

/** @param {string} state @param {string} tone @param {Node | false} explanation */
function show(state, tone, explanation) {
  patch(
    byId("identity", HTMLElement),
    h("h1", {}, program(), process.group && h("b", {}, line(process.group))),
    badge(state, `${tone} dotted`),
  );
  patch(byId("notices", HTMLElement), explanation);
}

/** @param {import("./api.js").Live} live */
function take(live) {
  setClock(live.now);
  process.group = live.group;
  process.samples = [...process.samples, ...live.samples].filter(({ at }) => at > live.now - kept && at <= live.now);
  document.title = `Onceward ${program()}`;
  patch(byId("version", HTMLElement), `Onceward ${live.version}`);
  if (live.problems.length > 0) {
    show("Not ready", "bad", notice("bad", `This ${program()} cannot work at present`, ...live.problems.map((text) => line(text, 600))));
  } else if (process.samples.at(-1)?.standby) {
    const detail = "Only the active relay has throughput and latency to show. Everything else here is the database's, and works as usual.";
    show("Standby", "info", notice("info", "This relay is standing by", detail));
  } else {
    show("Running", "good", false);
  }
}

/** Follows the process for as long as the page is open. It resolves at the first answer. @returns {Promise<void>} */
export function follow() {
  return new Promise((known) => {
    poll(
      new AbortController().signal,
      async () => {
        take(await get("live", { after: String(process.samples.at(-1)?.at ?? 0) }));
        process.events.dispatchEvent(new Event("news"));
        known();
      },
      (error) => {
        show("Offline", "bad", notice("bad", "This page is out of date", `${reason(error)} The page keeps trying.`));
        process.events.dispatchEvent(new Event("news"));
      },
    );
  });
}
