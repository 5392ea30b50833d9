// Calls to the node. The pass lives in localStorage, which no other origin or port can read.
// The types come from the node's own models: `python -m tests.page_types` writes them and checks these scripts.

/** @import { Actions, Queries } from "./types.d.ts" */

const TIMEOUT_MS = 60_000;
/** A landing waits for its turn and for its test, each of which the node limits. */
const UNHURRIED = ["land"];

export class Fault extends Error {
  /** @param {string} message @param {number} [status] Left out if the node did not answer. */
  constructor(message, status) {
    super(message);
    this.locked = status === 401;
    this.offline = status === undefined || status === 503;
  }

  /** @param {unknown} error Whatever was thrown. A mistake in these scripts is thrown on. */
  static from(error) {
    if (error instanceof Fault) return error;
    throw error;
  }
}

/** The node's reason for refusing a call. Any other fault is thrown on. @param {unknown} error */
export function refusal(error) {
  const fault = Fault.from(error);
  if (fault.offline || fault.locked) throw fault;
  return fault.message;
}

/** @param {string} path @param {{ method?: string, body?: string, headers?: Record<string, string> }} options */
async function call(path, options) {
  const headers = { Authorization: `Bearer ${localStorage.getItem("pass") ?? ""}`, ...options.headers };
  let response;
  let body;
  try {
    const signal = UNHURRIED.includes(path) ? null : AbortSignal.timeout(TIMEOUT_MS);
    response = await fetch(`/api/${path}`, { ...options, headers, signal });
    body = await response.json();
  } catch {
    throw new Fault("The node does not answer. If it is stopped, run `natsbus up`.");
  }
  if (!response.ok) throw new Fault(body.error, response.status);
  return body;
}

/**
 * @template {keyof Queries} Name
 * @param {Name} name
 * @param {Queries[Name]["takes"]} values
 * @returns {Promise<Queries[Name]["gives"]>}
 */
export function get(name, values) {
  const given = Object.entries(values).filter(([, value]) => value || value === 0);
  const query = new URLSearchParams(given.map(([key, value]) => [key, String(value)]));
  return call(`${name}?${query}`, {});
}

/**
 * @template {keyof Actions} Name
 * @param {Name} name
 * @param {Actions[Name]["takes"]} values
 * @returns {Promise<Actions[Name]["gives"]>}
 */
export function post(name, values) {
  return call(name, { method: "POST", body: JSON.stringify(values) });
}

/** Trade the one-time code of a link for a pass. @param {string} code */
export async function enter(code) {
  const { pass } = await call("enter", { method: "POST", headers: { "X-Code": encodeURIComponent(code) } });
  localStorage.setItem("pass", pass);
}
