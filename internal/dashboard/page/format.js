const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} n */
export const number = (n) => (n < 10 && !Number.isInteger(n) ? n.toFixed(1) : whole.format(n));

/** @param {number} n */
export const compact = (n) => short.format(n);

/** @param {number} n @param {string} noun */
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

/** @type {[number, string][]} */
const units = [
  [86_400, "d"],
  [3600, "h"],
  [60, "min"],
  [1, "s"],
];

/** @param {number} seconds */
export function duration(seconds) {
  const [size, unit] = units.find(([size]) => seconds >= size) ?? [0.001, "ms"];
  const n = seconds / size;
  return `${Number(n.toFixed(n < 10 ? 1 : 0))} ${unit}`;
}

/** @param {number} n */
export const size = (n) => (n < 10_000 ? count(n, "byte") : `${number(n / 1000)} kB`);

let skew = 0;

/** The browser's clock may be off, and the times on the page are the server's. @param {number} serverNow */
export function setClock(serverNow) {
  skew = serverNow - Date.now();
}

export const now = () => Date.now() + skew;

/** @param {string} time */
export function ago(time) {
  const seconds = Math.round((now() - Date.parse(time)) / 1000);
  return seconds < 2 ? "just now" : `${duration(seconds < 60 ? seconds : Math.floor(seconds / 60) * 60)} ago`;
}

/** @param {string} time */
export function until(time) {
  const seconds = Math.round((Date.parse(time) - now()) / 1000);
  return seconds < 1 ? "now" : `in ${duration(seconds)}`;
}

/** @param {number} at */
export const clock = (at) => new Date(at).toLocaleTimeString("en-GB");

/** @param {string} time */
export function moment(time) {
  const at = new Date(time);
  const day = at.toLocaleDateString("en-GB", { dateStyle: "medium" });
  return `${day}, ${clock(at.getTime())}.${String(at.getMilliseconds()).padStart(3, "0")}`;
}
