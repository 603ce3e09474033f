import { times } from "./axes.js";
import { h, patch, svg } from "./dom.js";
import { clock } from "./format.js";

/**
 * @import {Measure, Sample} from "./api.js"
 * @typedef {{measure: Measure, label: string, color: string, filled?: boolean}} Series
 * @typedef {object} Plan
 * @property {string} title
 * @property {string} whose whose figures these are
 * @property {Series[]} series
 * @property {(values: number[]) => import("./axes.js").Axis} axis
 * @property {(value: number) => string} format
 * @property {(value: number) => string} tick
 * @property {string} idle what to say when there is nothing to draw
 * @typedef {{x: number, y: number}} Point
 */

const margin = { left: 50, right: 6, top: 10, bottom: 22 };
/** Samples further apart than this are not joined. */
const gap = 10_000;

export class Chart {
  /** @type {Sample[]} */
  #samples = [];
  #from = 0;
  #to = 1;
  /** Where the read-out is, from 0 at the left to 1. @type {number | null} */
  #pointer = null;
  #figures = h("dl", { class: "figures" });
  #plot = h("div", { class: "plot", tabindex: 0, role: "group" });
  #plan;

  /** @param {Plan} plan @param {AbortSignal} signal ends the chart */
  constructor(plan, signal) {
    this.#plan = plan;
    const header = h("header", {}, h("h2", {}, plan.title), h("div", { class: "aside" }, plan.whose));
    this.element = h("section", { class: "card chart" }, header, this.#figures, this.#plot);

    const plot = this.#plot;
    plot.ariaLabel = `${plan.title} over time. The arrow keys read out its values.`;
    plot.onpointermove = plot.onpointerdown = (event) => {
      this.#point((event.clientX - plot.getBoundingClientRect().left - margin.left) / this.#width());
    };
    plot.onpointerleave = plot.onblur = () => this.#point(null);
    plot.onkeydown = ({ key }) => {
      const step = 2000 / (this.#to - this.#from);
      if (key === "ArrowLeft" || key === "ArrowRight") this.#point((this.#pointer ?? 1) + (key === "ArrowLeft" ? -step : step));
      if (key === "Escape") this.#point(null);
    };
    const sizes = new ResizeObserver(() => this.#draw());
    sizes.observe(plot);
    signal.addEventListener("abort", () => sizes.disconnect());
  }

  /** @param {Sample[]} samples @param {number} from @param {number} to */
  show(samples, from, to) {
    [this.#samples, this.#from, this.#to] = [samples.filter(({ at }) => at >= from), from, to];
    const latest = this.#samples.findLast(({ at }) => at > to - gap);
    patch(
      this.#figures,
      ...this.#plan.series.map((series) =>
        h("div", { class: series.color }, h("dt", {}, series.label), h("dd", {}, this.#value(latest, series))),
      ),
    );
    this.#draw();
  }

  /** @param {Sample | undefined} sample @param {Series} series */
  #value(sample, { measure }) {
    const value = sample?.[measure] ?? null;
    return value === null ? "–" : this.#plan.format(value);
  }

  #width() {
    return this.#plot.clientWidth - margin.left - margin.right;
  }

  /** @param {number | null} share */
  #point(share) {
    this.#pointer = share === null ? null : Math.min(Math.max(share, 0), 1);
    this.#draw();
  }

  #pointed() {
    if (this.#pointer === null) return undefined;
    const at = this.#from + this.#pointer * (this.#to - this.#from);
    return this.#samples
      .filter((sample) => Math.abs(sample.at - at) < gap / 2)
      .sort((a, b) => Math.abs(a.at - at) - Math.abs(b.at - at))[0];
  }

  #draw() {
    const [plan, width, floor] = [this.#plan, this.#width(), this.#plot.clientHeight - margin.bottom];
    if (width <= 0) return;
    const values = this.#samples.flatMap((sample) => plan.series.flatMap(({ measure }) => sample[measure] ?? []));
    const axis = plan.axis(values);
    const x = (/** @type {number} */ at) => margin.left + (width * (at - this.#from)) / (this.#to - this.#from);
    const y = (/** @type {number} */ value) => floor - (floor - margin.top) * axis.share(value);
    const { step, ticks } = times(this.#from, this.#to, width / 70);
    const pointed = this.#pointed();

    const grid = axis.ticks.flatMap((tick) => [
      svg("line", { x1: margin.left, x2: margin.left + width, y1: Math.round(y(tick)) + 0.5, y2: Math.round(y(tick)) + 0.5 }),
      svg("text", { x: margin.left - 8, y: y(tick) + 4, "text-anchor": "end" }, plan.tick(tick)),
    ]);
    const hours = ticks
      .filter((at) => x(at) > margin.left + 18 && x(at) < margin.left + width - 18)
      .map((at) => svg("text", { x: x(at), y: floor + 18, "text-anchor": "middle" }, clock(at).slice(0, step < 60_000 ? 8 : 5)));
    const curves = plan.series.toReversed().map((series) => {
      const value = pointed?.[series.measure] ?? null;
      const dot = pointed && value !== null && svg("circle", { cx: x(pointed.at), cy: y(value), r: 4 });
      return curve(series, stretches(this.#samples, series.measure, x, y), floor, dot);
    });
    patch(
      this.#plot,
      svg(
        "svg",
        { "aria-hidden": "true" },
        svg("g", { class: "grid" }, ...grid, ...hours),
        svg("path", { class: "crosshair", d: pointed && `M${x(pointed.at)},${margin.top}V${floor}` }),
        ...curves,
      ),
      values.length === 0 && h("p", { class: "idle" }, this.#samples.length > 0 ? plan.idle : "No samples yet"),
      pointed && this.#readout(pointed, x(pointed.at) > margin.left + width / 2 ? "left" : "right"),
    );
  }

  /** @param {Sample} sample @param {string} side */
  #readout(sample, side) {
    const rows = this.#plan.series.map((series) =>
      h("div", { class: series.color }, h("span", {}, series.label), h("b", {}, this.#value(sample, series))),
    );
    return h("output", { class: `readout ${side}` }, h("time", {}, clock(sample.at)), ...rows);
  }
}

/**
 * Splits a measure wherever it is not known.
 * @param {Sample[]} samples @param {Measure} measure @param {(at: number) => number} x @param {(value: number) => number} y
 */
function stretches(samples, measure, x, y) {
  /** @type {Point[][]} */
  const all = [];
  let last = Number.NEGATIVE_INFINITY;
  for (const { at, [measure]: value } of samples) {
    if (value !== null) {
      if (at - last > gap) all.push([]);
      all.at(-1)?.push({ x: x(at), y: y(value) });
    }
    last = value === null ? Number.NEGATIVE_INFINITY : at;
  }
  return all;
}

/** @param {Series} series @param {Point[][]} all @param {number} floor @param {import("./dom.js").Child} dot */
function curve({ measure, color, filled }, all, floor, dot) {
  // The last step has no length, and gives a lone point its round cap.
  const trace = (/** @type {Point[]} */ points) => `M${points.map(({ x, y }) => `${x.toFixed(1)},${y.toFixed(1)}`).join("L")}h0`;
  const area = all.map((points) => `${trace(points)}V${floor}H${points[0]?.x}Z`).join("");
  const fade = svg("linearGradient", { id: `fade-${measure}`, x2: 0, y2: 1 }, svg("stop", { offset: 0 }), svg("stop", { offset: 1 }));
  return svg(
    "g",
    { class: color, "data-key": measure },
    filled && fade,
    filled && svg("path", { fill: `url(#fade-${measure})`, d: area }),
    svg("path", { class: "line", d: all.map(trace).join("") }),
    dot,
  );
}
