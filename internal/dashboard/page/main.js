// Shows the view that the address names.

import { byId } from "./dom.js";
import { message } from "./message.js";
import { overview } from "./overview.js";
import { link } from "./parts.js";
import { follow } from "./process.js";
import { search } from "./search.js";

const view = byId("view", HTMLElement);
const query = byId("query", HTMLInputElement);
let shown = new AbortController();

function route() {
  shown.abort();
  shown = new AbortController();
  view.replaceChildren();
  const { id, topic, search: text, key } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  query.value = text ?? "";
  if (id && topic) message(view, shown.signal, { id, topic });
  else if (text) search(view, shown.signal, { text });
  else if (key !== undefined) search(view, shown.signal, { key });
  else overview(view, shown.signal);
}

byId("search", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  const place = link({ search: query.value });
  if (location.hash === place) route();
  else location.hash = place;
});

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === query || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  query.focus();
  query.select();
});

await follow();
addEventListener("hashchange", () => {
  route();
  view.focus({ preventScroll: true });
  scrollTo(0, 0);
});
route();
