// Calls to the node. The pass lives in localStorage, which no other origin or port can read.

export class Fault extends Error {
  constructor(message, status) {
    super(message);
    this.locked = status === 401;
    this.offline = !status || status === 503;
  }
}

async function call(path, options = {}) {
  const headers = { Authorization: `Bearer ${localStorage.getItem("pass") ?? ""}`, ...options.headers };
  let response, body;
  try {
    response = await fetch(`/api/${path}`, { ...options, headers, signal: AbortSignal.timeout(60_000) });
    body = await response.json();
  } catch {
    throw new Fault("The node does not answer. If it is stopped, run `natsbus up`.");
  }
  if (!response.ok) throw new Fault(body.error, response.status);
  return body;
}

export function get(name, values = {}) {
  return call(`${name}?${new URLSearchParams(Object.entries(values).filter(([, value]) => value))}`);
}

export function post(name, values) {
  return call(name, { method: "POST", body: JSON.stringify(values) });
}

export async function enter(code) {
  const { pass } = await call("enter", { method: "POST", headers: { "X-Code": encodeURIComponent(code) } });
  localStorage.setItem("pass", pass);
}
