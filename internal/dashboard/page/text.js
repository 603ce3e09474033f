// Puts what messages hold on the page. Nothing in it can hide, or turn its neighbours around.

import { h } from "./dom.js";

// Controls, bidi marks, what has no width, and spaces that pass for the plain one.
const unseen = /((?:(?! )[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}])+)/u;
const unseenInLines = /((?:(?![ \n\t])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}])+)/u;

/** @type {Record<string, string>} */
const named = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };

/** @param {string} character */
function spelled(character) {
  return named[character] ?? `\\u{${character.codePointAt(0)?.toString(16).toUpperCase()}}`;
}

/** @param {string} text @param {RegExp} pattern */
function revealed(text, pattern) {
  const element = h("bdi", { dir: "ltr" });
  for (const [i, part] of text.split(pattern).entries()) {
    if (part) element.append(i % 2 ? h("span", { class: "unseen" }, [...part].map(spelled).join("")) : part);
  }
  return element;
}

/** One line, cut to so many characters. @param {string} text */
export function line(text, most = 300) {
  return revealed(text.length > most ? `${cut(text, most)}…` : text, unseen);
}

/** Text that keeps its line feeds and tabs. @param {string} text */
export function lines(text) {
  return revealed(text, unseenInLines);
}

/** Cuts between characters, not within one. @param {string} text @param {number} most */
export function cut(text, most) {
  return text.slice(0, most).replace(/[\ud800-\udbff]$/, "");
}

/** @param {string} base64 */
export function decode(base64) {
  return Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
}

/** @param {Uint8Array} bytes */
export function encode(bytes) {
  return btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
}

/** @param {Uint8Array} bytes */
export function hex(bytes) {
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0"));
}

/** A word in place of content, in a style that content cannot take. @param {string} word */
export function absent(word) {
  return h("i", { class: "absent" }, word);
}

/** @param {import("./api.js").Name} name */
export function keyOf(name, most = 200) {
  if (name.key_bytes) return h("span", {}, absent("hex "), line(hex(decode(name.key_bytes).subarray(0, most)).join(""), most));
  return name.key ? line(name.key, most) : absent(name.key === null ? "no key" : "empty");
}
