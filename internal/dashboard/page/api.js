// What the server answers. The Go types of the same names say what the fields mean.

/**
 * @typedef {"done" | "failed" | "p50" | "p99" | "waiting" | "parked"} Measure
 * @typedef {{at: number, standby: boolean} & Record<Measure, number | null>} Sample
 * @typedef {{group: string, version: string, now: number, problems: string[], samples: Sample[]}} Live
 *
 * @typedef {{topic: string, parked: number, dead: number}} Parking
 * @typedef {Parking & {backlog: number, oldest_seconds: number, scheduled: number}} OutboxTopic
 * @typedef {{relay: {active: boolean, name?: string}, stamping: boolean, topics: OutboxTopic[]}} Outbox
 * @typedef {{group: string, last_handled_at: string | null, topics: (Parking & {lag: number | null})[]}} Group
 * @typedef {{failure: string, pattern: string, messages: number, dead: number, topics: string[], since: string}} Failure
 * @typedef {{outbox: Outbox | null, groups: Group[], failures: Failure[], lags: Group[] | null, lag_error?: string}} Overview
 *
 * @typedef {{id: string, topic: string, key: string | null, key_bytes?: string}} Name
 * @typedef {Name & {state: string, attempts: number, error: string, parked_at: string, retry_at?: string}} Message
 * @typedef {{messages: Message[], more: boolean}} ParkedList
 * @typedef {{at: string, what: string, group?: string}} StoryEvent
 * @typedef {{group?: string, state: string, why?: string, held_by?: string, error?: string, fix?: string[]}} Standing
 * @typedef {Name & {state: string, events: StoryEvent[], standings: Standing[]}} Story
 * @typedef {{by_id: boolean, stories: Story[], more: boolean}} Found
 * @typedef {{payload: string | null, payload_bytes?: string, headers: {name: string, value: string | null}[]}} Content
 *
 * @typedef {{live: Live, status: Overview, parked: ParkedList, search: Found, story: Story, content: Content | null}} Answers
 * @typedef {({id: string, topic: string} | {failure: string}) & {at_most?: number}} Selection
 * @typedef {{messages: number, doubtful: number}} Changed
 */

export class Refusal extends Error {
  /** @param {number} status 0 if no answer came @param {{error: string, messages?: number}} body */
  constructor(status, body) {
    super(body.error);
    this.status = status;
    this.messages = body.messages ?? 0;
  }
}

const ticketHeader = "Onceward-Ticket";
let ticket = "";

/** @param {string} path @param {RequestInit} request @param {number} patience a little more than the server's */
async function call(path, request, patience) {
  // The page's own address may hold the password, which fetch refuses.
  const response = await fetch(new URL(`api/${path}`, location.origin + location.pathname), {
    ...request,
    headers: { ...request.headers, [ticketHeader]: ticket },
    signal: AbortSignal.any([AbortSignal.timeout(patience), ...(request.signal ? [request.signal] : [])]),
  }).catch(() => {
    throw new Refusal(0, { error: "the process does not answer" });
  });
  ticket = response.headers.get(ticketHeader) ?? ticket;
  if (response.ok) return response;
  const ours = response.headers.get("Content-Type") === "application/json";
  throw new Refusal(response.status, ours ? await response.json() : { error: `the answer was ${response.status} ${response.statusText}` });
}

/**
 * @template {keyof Answers} K
 * @param {K} name @param {Record<string, string>} query @param {AbortSignal} [signal]
 * @returns {Promise<Answers[K]>}
 */
export async function get(name, query, signal) {
  return (await call(`${name}?${new URLSearchParams(query)}`, { signal }, name === "live" ? 8_000 : 25_000)).json();
}

/** @param {"retry" | "discard"} change @param {Selection} selection @returns {Promise<Changed>} */
export async function post(change, selection) {
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(selection) };
  return (await call(change, request, 65_000)).json();
}

/** @param {unknown} error @returns {string} a sentence */
export function reason(error) {
  const text = error instanceof Error ? error.message : String(error);
  return `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;
}
