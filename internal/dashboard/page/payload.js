import { h, patch } from "./dom.js";
import { size } from "./format.js";
import { button, choice, empty, heading } from "./parts.js";
import { cut, decode, encode, hex, lines } from "./text.js";

/** @typedef {[kind: string, text: string]} Piece */

/** How many characters are put on the page at a time. A megabyte at once would freeze it. */
const portion = 30_000;

/** @param {string} text */
function isJSON(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/**
 * Changes only the space between tokens. Parsing would round numbers, and drop a repeated name.
 * @param {string} json @returns {Generator<Piece>}
 */
function* formatted(json) {
  let depth = 0;
  const feed = () => `\n${"  ".repeat(Math.min(depth, 30))}`;
  for (const [token, string, colon] of json.matchAll(/("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?|\{\s*\}|\[\s*\]|[{}[\],]|[^\s"{}[\],]+/g)) {
    if (string) {
      yield [colon ? "name" : "string", string];
      if (colon) yield ["", ": "];
    } else if (token === "{" || token === "[") {
      depth++;
      yield ["", token + feed()];
    } else if (token === "}" || token === "]") {
      depth--;
      yield ["", feed() + token];
    } else if (token === ",") {
      yield ["", token + feed()];
    } else {
      yield /^[{[]/.test(token) ? ["", token.replace(/\s/g, "")] : ["literal", token];
    }
  }
}

/** @param {Uint8Array} bytes @returns {Generator<Piece>} */
function* dumped(bytes) {
  for (let at = 0; at < bytes.length; at += 16) {
    const row = bytes.subarray(at, at + 16);
    const letters = String.fromCharCode(...row.map((byte) => (byte >= 0x20 && byte < 0x7f ? byte : 0x2e)));
    yield ["offset", `${at.toString(16).padStart(6, "0")}  `];
    yield ["", `${hex(row).join(" ").padEnd(47)}  ${letters}\n`];
  }
}

/** @param {Iterable<Piece>} pieces @returns {Generator<DocumentFragment, DocumentFragment>} the last is returned, so that it is known to be */
function* portions(pieces) {
  let fragment = new DocumentFragment();
  let room = portion;
  for (let [kind, text] of pieces) {
    while (text) {
      if (room < 2) {
        yield fragment;
        [fragment, room] = [new DocumentFragment(), portion];
      }
      const part = cut(text, room);
      fragment.append(h("span", { class: kind || false }, lines(part)));
      [text, room] = [text.slice(part.length), room - part.length];
    }
  }
  return fragment;
}

/** @param {Uint8Array<ArrayBuffer>} bytes */
function download(bytes) {
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  h("a", { href, download: "payload.bin" }).click();
  URL.revokeObjectURL(href);
}

/** @param {import("./api.js").Content} content */
export function payload({ payload: text, payload_bytes }) {
  const bytes = text === null ? decode(payload_bytes ?? "") : new TextEncoder().encode(text);
  if (bytes.length === 0) {
    return h("section", { class: "card" }, heading("Payload"), text === null ? empty("None", "This is a tombstone.") : empty("Empty"));
  }
  /** @type {Map<string, () => Iterable<Piece>>} */
  const forms = new Map();
  if (text !== null && isJSON(text)) forms.set("JSON", () => formatted(text));
  if (text !== null) forms.set("Text", () => [["", text]]);
  forms.set("Hex", () => dumped(bytes)).set("Base64", () => [["", encode(bytes)]]);

  const tools = h("div", { class: "tools" });
  const body = h("pre", { id: "payload", tabindex: 0 });
  const more = h("div", { class: "more" });
  const show = (/** @type {string} */ form) => {
    const rest = portions(forms.get(form)?.() ?? []);
    const extend = () => {
      const { value, done } = rest.next();
      body.append(value);
      patch(more, !done && "This is only the start.", !done && button("Show more", extend));
    };
    patch(
      tools,
      choice("Form", [...forms.keys()], form, show),
      button("Download", () => download(bytes)),
    );
    body.className = `payload ${form.toLowerCase()}`;
    body.replaceChildren();
    extend();
  };
  show([...forms.keys()][0] ?? "Hex");
  return h("section", { class: "card" }, heading(h("span", {}, "Payload ", h("small", {}, size(bytes.length))), tools), body, more);
}
