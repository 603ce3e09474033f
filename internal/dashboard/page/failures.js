// The cards of failures and of parked messages.

import { failureButtons, messageButtons } from "./change.js";
import { h } from "./dom.js";
import { ago, count, moment, number, until } from "./format.js";
import { badge, button, empty, heading, link, table } from "./parts.js";
import { process } from "./process.js";
import { keyOf, line } from "./text.js";

/** @import {Failure, Message, ParkedList} from "./api.js" */

/** Finds what a PostgreSQL error says, between the parts that most have in common. @param {string} error */
function split(error) {
  const [, source = "", gist = error, code = ""] = /^(\S+: ERROR: )(.+?)( \(SQLSTATE \w{5}\))?$/s.exec(error) ?? [];
  return { source, gist, code };
}

/** @param {string} error */
function errorLine(error) {
  const { source, gist, code } = split(error);
  return h("span", { class: "pattern" }, line(source), h("b", {}, line(gist, 500)), line(code));
}

/** @param {Failure[] | undefined} all @param {string} chosen @param {(failure: string) => void} choose */
export function failures(all, chosen, choose) {
  const title = heading("Failures", "grouped by error, largest first");
  if (!all) return [title, empty("Not read yet")];
  if (all.length === 0) {
    return [
      title,
      process.group
        ? empty("No failures", "Messages that fail are grouped here by their error.")
        : empty("No failures at the relay", "A group's failures are on its consumer's dashboard."),
    ];
  }
  const rows = all.map((f) =>
    h(
      "li",
      { "data-key": f.failure, class: f.failure === chosen && "chosen" },
      h("span", { class: `tally ${f.dead > 0 ? "bad" : "warn"}` }, number(f.messages)),
      h(
        "button",
        {
          type: "button",
          class: "what",
          title: "List its messages",
          "aria-pressed": String(f.failure === chosen),
          onclick: () => choose(f.failure === chosen ? "" : f.failure),
        },
        errorLine(f.pattern),
        h(
          "span",
          { class: "facts" },
          f.dead > 0 && h("span", {}, `${number(f.dead)} dead`),
          f.dead < f.messages && h("span", {}, `${number(f.messages - f.dead)} retrying`),
          h("span", {}, line(f.topics.join(", "))),
          h("span", {}, `first ${ago(f.since)}`),
        ),
      ),
      failureButtons(f),
    ),
  );
  return [title, h("ul", { class: "failures" }, ...rows)];
}

/** @param {ParkedList | string | undefined} list or why there is none @param {string} chosen @param {(failure: string) => void} choose */
export function parked(list, chosen, choose) {
  if (typeof list !== "object")
    return [heading("Parked messages"), list ? empty("They could not be read", line(list, 600)) : empty("Not read yet")];
  const { messages, more } = list;
  const title = heading(
    chosen ? "Messages of this failure" : "Parked messages",
    messages.length > 0 && (more ? `the oldest ${messages.length}` : count(messages.length, "message")),
    chosen && button("Show all", () => choose("")),
  );
  if (messages.length === 0) return [title, empty("Nothing is parked", "A message that fails waits here, and so do those behind it.")];
  return [title, table("messages", ["State", "Message", "Key", "Parked", "Actions"], messages.map(row))];
}

/** @param {Message} m */
function row(m) {
  const next = m.retry_at ? `, next ${until(m.retry_at)}` : "";
  return h(
    "tr",
    { "data-key": JSON.stringify([m.topic, m.id]) },
    h("td", {}, badge(m.state)),
    h(
      "td",
      { class: "wide" },
      h("a", { class: "mono", href: link({ id: m.id, topic: m.topic }) }, line(m.id)),
      h("small", {}, m.error ? line(split(m.error).gist) : "waits its turn"),
    ),
    h("td", { class: "key" }, h("span", { class: "mono" }, keyOf(m)), h("small", {}, line(m.topic))),
    h(
      "td",
      {},
      h("time", { title: moment(m.parked_at) }, ago(m.parked_at)),
      h("small", {}, m.attempts > 0 ? count(m.attempts, "attempt") + next : "not tried yet"),
    ),
    h("td", {}, messageButtons(m)),
  );
}
