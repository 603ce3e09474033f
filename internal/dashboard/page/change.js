// Retry and discard, and the questions before them.

import { post, Refusal, reason } from "./api.js";
import { byId, h } from "./dom.js";
import { count, number } from "./format.js";
import { button } from "./parts.js";
import { refresh } from "./poll.js";
import { process } from "./process.js";
import { line } from "./text.js";

/** @import {Failure, Name, Selection} from "./api.js" */

/**
 * @param {string} title @param {string} subject @param {string} consequence @param {string} yes @param {"retry" | "discard"} kind
 * @returns {Promise<boolean>}
 */
function ask(title, subject, consequence, yes, kind) {
  const dialog = byId("question", HTMLDialogElement);
  const cancel = button("Cancel", () => dialog.close());
  dialog.replaceChildren(
    h("h2", { id: "question-title" }, title),
    h("p", { class: "subject" }, line(subject, 1100)),
    h("p", {}, consequence),
    h(
      "div",
      { class: "actions" },
      cancel,
      button(yes, () => dialog.close("yes"), kind),
    ),
  );
  dialog.returnValue = "";
  dialog.showModal();
  cancel.focus();
  return new Promise((answer) => dialog.addEventListener("close", () => answer(dialog.returnValue === "yes"), { once: true }));
}

/** @param {string} tone @param {string} text */
function toast(tone, text) {
  const element = h("div", { class: `toast ${tone}` }, line(text, 600));
  byId("toast", HTMLElement).replaceChildren(element);
  if (tone !== "calm") setTimeout(() => element.remove(), tone === "good" ? 6_000 : 20_000);
}

/** @param {"retry" | "discard"} change @param {Selection} selection @returns {Promise<number>} the new count, if it has outgrown at_most */
async function send(change, selection) {
  toast("calm", change === "retry" ? "Retrying…" : "Discarding…");
  try {
    const { messages, doubtful } = await post(change, selection);
    const done = `${count(messages, "message")} ${change === "retry" ? "will be tried again" : "discarded"}.`;
    if (messages === 0) toast("warn", "Nothing was changed: that is no longer parked.");
    else if (doubtful === 0) toast("good", done);
    else
      toast("warn", `${done} ${number(doubtful)} may have taken effect before, and will be dead again: retry each by itself to apply it.`);
    return 0;
  } catch (error) {
    toast("bad", reason(error));
    return error instanceof Refusal ? error.messages : 0;
  } finally {
    refresh();
  }
}

/** @param {Selection} selection @param {number} n @param {string} subject */
async function discard(selection, n, subject) {
  const consequence = `What is discarded is never ${process.group ? "handled" : "published"}, and the messages behind it go on. This cannot be undone.`;
  if (!(await ask(`Discard ${count(n, "message")}?`, subject, consequence, `Discard ${number(n)}`, "discard"))) return;
  const grown = await send("discard", { ...selection, at_most: n });
  // The second time there is no bound, or a failure that keeps growing could never be discarded.
  const again = `There are more than when you were asked. Any that join them meanwhile will be discarded too. ${consequence}`;
  if (grown > 0 && (await ask(`Discard ${number(grown)} or more messages?`, subject, again, "Discard them all", "discard"))) {
    await send("discard", selection);
  }
}

/** @param {Name} message */
export function messageButtons({ id, topic }) {
  const vouching =
    "Retrying one message vouches for it. If it is parked as a possible duplicate, it will be applied all the same, and may take effect twice.";
  const retry = async () => {
    if (!process.group || (await ask("Retry this message?", id, vouching, "Retry", "retry"))) await send("retry", { id, topic });
  };
  return h(
    "div",
    { class: "actions" },
    button("Retry", retry, "retry"),
    button("Discard", () => discard({ id, topic }, 1, id), "discard"),
  );
}

/** @param {Failure} group */
export function failureButtons({ failure, messages, pattern }) {
  return h(
    "div",
    { class: "actions" },
    button("Retry all", () => send("retry", { failure }), "retry"),
    button("Discard all", () => discard({ failure }, messages, pattern), "discard"),
  );
}
