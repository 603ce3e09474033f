import { get, reason } from "./api.js";
import { h, patch } from "./dom.js";
import { ago, count, moment } from "./format.js";
import { back, badge, empty, heading, link, table } from "./parts.js";
import { process } from "./process.js";
import { encode, keyOf, line } from "./text.js";

/**
 * It is asked once and not polled, since finding a key reads the whole outbox.
 * @param {HTMLElement} view @param {AbortSignal} signal @param {{text: string} | {key: string}} query
 */
export async function search(view, signal, query) {
  const card = h("section", { id: "found", class: "card" }, heading("Search"), empty("Searching…"));
  view.append(back(), card);
  try {
    const { by_id, stories, more } = await get("search", query, signal);
    if (stories.length === 0) {
      const keys = process.group ? " Without the outbox, a consumer knows the keys only of what is parked or was discarded." : "";
      patch(card, heading("Search"), empty("No message has this id or key", `It must match in full.${keys}`));
      return;
    }
    const asKey = by_id && "text" in query && link({ key: encode(new TextEncoder().encode(query.text)) });
    patch(
      card,
      heading(
        `${more ? "The latest " : ""}${count(stories.length, "message")} with this ${by_id ? "id" : "key"}`,
        asKey ? h("a", { href: asKey }, "Search for it as a key") : "newest first",
      ),
      table("messages", ["State", "Message", "Key", "First seen"], stories.toReversed().map(row)),
    );
  } catch (error) {
    patch(card, heading("Search"), empty("The search failed", line(reason(error), 600)));
  }
}

/** @param {import("./api.js").Story} story */
function row(story) {
  const at = story.events[0]?.at;
  const why = story.standings.find(({ state }) => state === story.state)?.why;
  return h(
    "tr",
    {},
    h("td", {}, badge(story.state)),
    h(
      "td",
      { class: "wide" },
      h("a", { class: "mono", href: link({ id: story.id, topic: story.topic }) }, line(story.id)),
      why && h("small", {}, line(why)),
    ),
    h("td", { class: "key" }, h("span", { class: "mono" }, keyOf(story)), h("small", {}, line(story.topic))),
    h("td", {}, at && ago(at), at && h("small", {}, moment(at))),
  );
}
