// Small pieces that the views share.

import { h } from "./dom.js";

/** @import {Child} from "./dom.js" */

/** @param {Record<string, string>} place */
export const link = (place) => `#${new URLSearchParams(place)}`;

/** @type {Record<string, string>} */
const tones = {
  published: "good",
  handled: "good",
  dead: "bad",
  stranded: "bad",
  retrying: "warn",
  parked: "warn",
  enqueued: "info",
  due: "info",
  pending: "info",
  scheduled: "info",
  awaited: "info",
};

/** @param {string} state a message's, or what happened to it */
export const toneOf = (state) => tones[state] ?? "calm";

/** @param {string} state */
export const badge = (state, tone = toneOf(state)) => h("span", { class: `badge ${tone}` }, state);

/** @param {Child} title @param {...Child} aside */
export const heading = (title, ...aside) => h("header", {}, h("h2", {}, title), h("div", { class: "aside" }, ...aside));

/** @param {string} title @param {Child} [detail] */
export const empty = (title, detail) => h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, detail));

/** @param {string} tone @param {string} title @param {...Child} details */
export const notice = (tone, title, ...details) =>
  h("div", { class: `notice ${tone}` }, h("strong", {}, title), ...details.map((detail) => h("p", {}, detail)));

/** @param {string} label @param {() => void} onclick @param {"retry" | "discard" | "plain"} kind */
export const button = (label, onclick, kind = "plain") => h("button", { type: "button", class: `button ${kind}`, onclick }, label);

/** @param {string} kind @param {string[]} columns @param {Node[]} rows */
export const table = (kind, columns, rows) =>
  h(
    "div",
    { class: "scroller" },
    h(
      "table",
      { class: kind },
      h("thead", {}, h("tr", {}, ...columns.map((column) => h("th", { scope: "col" }, column)))),
      h("tbody", {}, ...rows),
    ),
  );

/** @param {string} label @param {string[]} options @param {string} chosen @param {(option: string) => void} choose */
export const choice = (label, options, chosen, choose) =>
  h(
    "div",
    { class: "choice", role: "group", "aria-label": label },
    ...options.map((option) =>
      h("button", { type: "button", value: option, "aria-pressed": String(option === chosen), onclick: () => choose(option) }, option),
    ),
  );

export const back = () => h("a", { class: "back", href: "#" }, "← Overview");
