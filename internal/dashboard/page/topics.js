// The cards that count each topic's messages, in the outbox and for each group.

import { h } from "./dom.js";
import { ago, duration, number } from "./format.js";
import { badge, empty, heading, table } from "./parts.js";
import { process } from "./process.js";
import { line } from "./text.js";

/** @import {Group, Outbox, Overview} from "./api.js" */

/** @param {Overview} status @returns {import("./dom.js").Child[]} the process's own side first */
export function topics(status) {
  const groups = status.groups.map((group) => groupCard(group, status));
  const outbox = status.outbox && outboxCard(status.outbox);
  return process.group ? [...groups, outbox] : [outbox, ...groups];
}

/** @param {number} n @param {string} [tone] @param {string | false} [note] */
function cell(n, tone, note) {
  return h("td", { class: n === 0 ? "zero" : tone }, number(n), note && h("small", {}, note));
}

/** @param {import("./api.js").Parking} topic @param {...Node} cells */
function row({ topic, parked, dead }, ...cells) {
  return h("tr", { "data-key": topic }, h("th", { scope: "row" }, line(topic)), ...cells, cell(parked, "warn"), cell(dead, "bad"));
}

/** @param {Outbox} outbox */
function outboxCard({ relay, topics }) {
  const rows = topics.map((t) =>
    row(t, cell(t.backlog, undefined, t.backlog > 0 && t.oldest_seconds >= 1 && `for ${duration(t.oldest_seconds)}`), cell(t.scheduled)),
  );
  return h(
    "section",
    { class: "card", "data-key": "outbox" },
    heading("Outbox", relay.active ? badge("a relay is active", "good dotted") : badge("no relay is active", "bad dotted")),
    rows.length > 0 ? table("counts", ["Topic", "Backlog", "Scheduled", "Parked", "Dead"], rows) : empty("The outbox is empty"),
    !process.group && relay.active && h("p", { class: "note" }, "The active relay is ", line(relay.name ?? ""), "."),
  );
}

/** @param {Group} group @param {Overview} status */
function groupCard({ group, topics, last_handled_at }, { lags, lag_error }) {
  const told = lags?.find((other) => other.group === group)?.topics;
  const lagOf = (/** @type {string} */ topic) => told?.find((other) => other.topic === topic)?.lag ?? null;
  const rows = topics.map((t) => {
    const lag = lagOf(t.topic);
    return row(t, lag === null ? h("td", { class: "zero" }, "?") : cell(lag));
  });
  return h(
    "section",
    { class: "card", "data-key": `group ${group}` },
    heading(h("span", {}, "Group ", line(group)), last_handled_at ? `last handled ${ago(last_handled_at)}` : "nothing handled yet"),
    table("counts", ["Topic", "Lag", "Parked", "Dead"], rows),
    topics.some((t) => lagOf(t.topic) === null) &&
      h("p", { class: "note" }, "The broker has not told the lag", lag_error && ": ", lag_error && line(lag_error), "."),
  );
}
