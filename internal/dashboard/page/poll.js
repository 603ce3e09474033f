const wakeUps = new EventTarget();

/** Makes every poll go again at once. */
export function refresh() {
  wakeUps.dispatchEvent(new Event("wake"));
}

document.addEventListener("visibilitychange", refresh);

/**
 * Runs step until signal aborts, while the page is in sight. A slow step is run less often, to spare the database.
 * @param {AbortSignal} signal @param {() => Promise<void>} step @param {(error: unknown) => void} failed
 */
export async function poll(signal, step, failed) {
  while (!signal.aborted) {
    const round = new AbortController();
    const { promise: due, resolve } = Promise.withResolvers();
    wakeUps.addEventListener("wake", resolve, { signal: round.signal });
    const began = performance.now();
    if (!document.hidden) await step().catch((error) => signal.aborted || failed(error));
    const timer = setTimeout(resolve, Math.min(Math.max(5 * (performance.now() - began), 2_000), 15_000));
    await due;
    clearTimeout(timer);
    round.abort();
  }
}
