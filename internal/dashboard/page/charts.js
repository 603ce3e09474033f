import { linear, logarithmic } from "./axes.js";
import { Chart } from "./chart.js";
import { h, patch } from "./dom.js";
import { compact, duration, now, number } from "./format.js";
import { choice } from "./parts.js";
import { process } from "./process.js";

const minute = 60_000;
let range = "5 min";

/** @param {boolean} relay @returns {import("./chart.js").Plan[]} */
const plans = (relay) => [
  {
    title: "Throughput",
    whose: "this process",
    series: [
      { measure: "done", label: relay ? "Published" : "Handled", color: "indigo", filled: true },
      { measure: "failed", label: relay ? "Refused" : "Failed", color: "rose" },
    ],
    axis: linear,
    format: (rate) => `${number(rate)}/s`,
    tick: compact,
    idle: "",
  },
  {
    title: "Lag",
    whose: relay ? "the whole outbox" : "the whole group",
    series: [
      { measure: "waiting", label: relay ? "Backlog" : "In the broker", color: "teal", filled: true },
      { measure: "parked", label: "Parked", color: "amber" },
    ],
    axis: linear,
    format: number,
    tick: compact,
    idle: "The database could not be asked",
  },
  {
    title: "Latency",
    whose: relay ? "commit to broker, this process" : "enqueue to effect, this process",
    series: [
      { measure: "p50", label: "p50", color: "sky", filled: true },
      { measure: "p99", label: "p99", color: "violet" },
    ],
    axis: logarithmic,
    format: duration,
    tick: duration,
    idle: relay ? "No messages in this time" : "No messages, or another instance has the work",
  },
];

/** @param {AbortSignal} signal */
export function charts(signal) {
  const all = plans(!process.group).map((plan) => new Chart(plan, signal));
  const bar = h("div", { class: "bar" });
  const draw = () => {
    const choose = (/** @type {string} */ option) => {
      range = option;
      draw();
    };
    patch(bar, h("h2", {}, "Overview"), choice("Time shown", ["1 min", "5 min", "15 min"], range, choose));
    // A process that has just started fills the width with what it has.
    const to = now();
    const from = Math.max(to - Number.parseInt(range, 10) * minute, Math.min(process.samples[0]?.at ?? to, to - minute));
    for (const chart of all) chart.show(process.samples, from, to);
  };
  process.events.addEventListener("news", draw, { signal });
  draw();
  return [bar, h("div", { class: "charts" }, ...all.map((chart) => chart.element))];
}
