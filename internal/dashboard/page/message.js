// One message: its timeline, where it stands, and what it holds.

import { get, reason } from "./api.js";
import { messageButtons } from "./change.js";
import { h, patch } from "./dom.js";
import { duration, moment } from "./format.js";
import { back, badge, empty, heading, link, notice, table, toneOf } from "./parts.js";
import { payload } from "./payload.js";
import { poll } from "./poll.js";
import { process } from "./process.js";
import { absent, encode, keyOf, line, lines } from "./text.js";

/** @import {Content, Standing, Story} from "./api.js" */

const parkedStates = ["retrying", "dead", "blocked"];
/** A longer key would not fit in an address. */
const maxLinkedKey = 2000;

/** @param {HTMLElement} view @param {AbortSignal} signal @param {{id: string, topic: string}} name */
export function message(view, signal, name) {
  const trouble = h("div", { class: "notices" });
  const summary = h("div", { id: "summary", class: "summary" });
  const told = h("div", { id: "story", class: "stack" });
  const held = h("div", { id: "content", class: "stack" });
  view.append(back(), trouble, summary, h("div", { class: "halves" }, told, held));

  /** Whether the message was erased when its content was read. @type {boolean | undefined} */
  let readAsErased;
  poll(
    signal,
    async () => {
      const story = await get("story", name, signal);
      patch(summary, ...summarize(story));
      patch(told, timeline(story), ...story.standings.map((s) => standing(s, story.topic)));
      const erased = story.state === "erased";
      if (readAsErased !== erased) held.replaceChildren(...content(await get("content", name, signal)));
      readAsErased = erased;
      patch(trouble);
    },
    (error) => patch(trouble, notice("warn", "The message could not be read", line(reason(error), 600))),
  );
}

/** @param {Story} story */
function summarize(story) {
  const ours = story.standings.some(({ group, state }) => (group ?? "") === process.group && parkedStates.includes(state));
  const key = story.key === null ? story.key_bytes : encode(new TextEncoder().encode(story.key));
  const shownKey = keyOf(story, maxLinkedKey);
  const linked = key !== undefined && key.length <= maxLinkedKey;
  return [
    h(
      "div",
      {},
      h("h2", {}, h("span", { class: "mono" }, line(story.id, 1100)), badge(story.state)),
      h(
        "dl",
        {},
        h("dt", {}, "Topic"),
        h("dd", { class: "mono" }, line(story.topic)),
        h("dt", {}, "Key"),
        h("dd", { class: "mono" }, linked ? h("a", { href: link({ key }), title: "Find this key's messages" }, shownKey) : shownKey),
      ),
    ),
    ours && messageButtons(story),
  ];
}

/** @param {Story} story */
function timeline({ events }) {
  const start = Date.parse(events[0]?.at ?? "");
  const steps = events.map(({ at, what, group }, i) =>
    h(
      "li",
      { class: toneOf(what) },
      h("div", {}, h("strong", {}, what), group && " by ", group && line(group), h("small", {}, moment(at))),
      i > 0 && Date.parse(at) >= start && h("span", { class: "after" }, `+${duration((Date.parse(at) - start) / 1000)}`),
    ),
  );
  const published = Date.parse(events.find(({ what }) => what === "published")?.at ?? "");
  const overtaken = events.some(({ at, group }) => group && Date.parse(at) < published);
  return h(
    "section",
    { class: "card" },
    heading("Timeline"),
    h("ol", { class: "timeline" }, ...steps),
    overtaken && h("p", { class: "note" }, "The relay records a publishing just after it, so a group's time can be the earlier."),
  );
}

/** @param {Standing} standing @param {string} topic */
function standing({ group, state, why, held_by, error, fix }, topic) {
  const details = [
    why && h("p", { class: "why" }, line(`${why}.`, 1500)),
    held_by && h("p", {}, "It waits behind ", h("a", { class: "mono", href: link({ id: held_by, topic }) }, line(held_by))),
    error && h("pre", { class: "error" }, lines(error)),
    fix && h("div", { class: "commands" }, h("small", {}, "From a terminal"), ...fix.map((command) => h("pre", {}, line(command, 5000)))),
  ];
  return h(
    "section",
    { class: "card" },
    heading(group ? h("span", {}, "Group ", line(group)) : "Relay", badge(state)),
    details.some(Boolean) && h("div", { class: "standing" }, ...details),
  );
}

/** @param {Content | null} held */
function content(held) {
  if (!held) {
    const why = "The outbox keeps it until it is pruned or erased, and a consumer only while the message is parked.";
    return [h("section", { class: "card" }, heading("Payload"), empty("The payload is not kept here", why))];
  }
  const most = 200;
  const rows = held.headers.slice(0, most).map(({ name, value }) => {
    const shown = value ? line(value, 2000) : absent(value === null ? "null" : "empty");
    return h("tr", {}, h("td", {}, line(name)), h("td", {}, shown));
  });
  const aside = held.headers.length > most ? `the first ${most} of ${held.headers.length}` : rows.length === 0 && "none";
  return [
    payload(held),
    h("section", { class: "card" }, heading("Headers", aside), rows.length > 0 && table("headers", ["Name", "Value"], rows)),
  ];
}
