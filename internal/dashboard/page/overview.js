import { get, reason } from "./api.js";
import { charts } from "./charts.js";
import { h, patch } from "./dom.js";
import { failures, parked } from "./failures.js";
import { notice } from "./parts.js";
import { poll, refresh } from "./poll.js";
import { line } from "./text.js";
import { topics } from "./topics.js";

/** @param {HTMLElement} view @param {AbortSignal} signal */
export function overview(view, signal) {
  const trouble = h("div", { class: "notices" });
  const failuresCard = h("section", { id: "failures", class: "card" });
  const parkedCard = h("section", { id: "parked", class: "card" });
  const side = h("div", { id: "topics", class: "stack" });
  const columns = h("div", { class: "columns" }, h("div", { class: "stack" }, failuresCard, parkedCard), side);
  view.append(trouble, ...charts(signal), columns);

  /** @type {import("./api.js").Overview | undefined} */
  let status;
  /** The failure whose messages are listed, or "" for all. */
  let chosen = "";
  const choose = (/** @type {string} */ failure) => {
    chosen = failure;
    parkedCard.classList.add("stale");
    patch(failuresCard, ...failures(status?.failures, chosen, choose));
    parkedCard.scrollIntoView({ block: "nearest" });
    refresh();
  };
  patch(failuresCard, ...failures(undefined, chosen, choose));
  patch(parkedCard, ...parked(undefined, chosen, choose));

  poll(
    signal,
    async () => {
      status = await get("status", {}, signal);
      if (chosen && !status.failures.some(({ failure }) => failure === chosen)) choose("");
      const unstamped = status.outbox?.stamping === false;
      patch(trouble, unstamped && notice("bad", "New messages are not being queued", "A trigger is disabled: run relay doctor."));
      patch(failuresCard, ...failures(status.failures, chosen, choose));
      patch(side, ...topics(status));
      columns.classList.remove("stale");
    },
    (error) => {
      patch(trouble, notice("warn", "The counts and failures below are out of date", line(reason(error), 600)));
      columns.classList.add("stale");
    },
  );
  poll(
    signal,
    async () => {
      const failure = chosen;
      const list = await get("parked", failure ? { failure } : {}, signal);
      if (failure !== chosen) return;
      patch(parkedCard, ...parked(list, chosen, choose));
      parkedCard.classList.remove("stale");
    },
    (error) => {
      patch(parkedCard, ...parked(reason(error), chosen, choose));
    },
  );
}
