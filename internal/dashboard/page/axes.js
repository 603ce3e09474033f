/** @typedef {{ticks: number[], share: (value: number) => number}} Axis share is 0 at the bottom and 1 at the top */

/** From zero, in whole steps of 1, 2 or 5 times a power of ten. @param {number[]} values @returns {Axis} */
export function linear(values) {
  const most = Math.max(...values, 5);
  const power = 10 ** Math.floor(Math.log10(most / 5));
  const step = power * ([1, 2, 5].find((factor) => 5 * factor * power >= most) ?? 10);
  const steps = Math.ceil(most / step);
  return { ticks: Array.from({ length: steps + 1 }, (_, i) => i * step), share: (value) => value / (steps * step) };
}

const durations = [0.0001, 0.001, 0.01, 0.1, 1, 10, 60, 600, 3600];

/** For seconds, where one slow message would flatten a linear axis. @param {number[]} values @returns {Axis} */
export function logarithmic(values) {
  const [least, most] = values.length > 0 ? [Math.min(...values), Math.max(...values)] : [0.001, 1];
  const bottom = durations.slice(0, -1).findLast((tick) => tick <= least) ?? 0.0001;
  const top = durations.find((tick) => tick >= most && tick > bottom) ?? 3600;
  return {
    ticks: durations.filter((tick) => tick >= bottom && tick <= top),
    share: (value) => Math.max(Math.log(value / bottom) / Math.log(top / bottom), 0),
  };
}

/** Round times, up to so many. @param {number} from @param {number} to @param {number} most */
export function times(from, to, most) {
  const step = 1000 * ([15, 30, 60, 120, 300].find((seconds) => (to - from) / (1000 * seconds) <= most) ?? 600);
  const first = Math.ceil(from / step);
  return { step, ticks: Array.from({ length: Math.floor(to / step) - first + 1 }, (_, i) => (first + i) * step) };
}
