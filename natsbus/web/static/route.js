// Where the reader is. It all lives in the address's fragment, so Back, reload and bookmarks work.

/**
 * `view` and `name` choose the main column. `thread`, or `task` with `waiter`, chooses the side panel.
 * @typedef {"view" | "name" | "tab" | "before" | "thread" | "task" | "waiter" | "skip" | "code"} Part
 * @typedef {"query" | "sender" | "channel" | "since" | "until"} SearchPart
 * @typedef {{ [part in Part | SearchPart]?: string }} Place
 */

/** @type {Place} */
export const NO_PANEL = { thread: "", task: "", waiter: "", skip: "" };

/** @returns {Place} */
export const route = () => ({ view: "needs", ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) });

/** @param {Place} place */
export function href(place) {
  const given = Object.entries(place).filter(([, value]) => value);
  return `#${new URLSearchParams(given)}`;
}

/** The current place with some of it changed. @param {Place} changes */
export const here = (changes) => href({ ...route(), ...changes });

/** @param {string} id Any message of the thread. */
export const threadHref = (id) => here({ ...NO_PANEL, thread: id });

/** @param {string} task A task's id, or that of one of its messages. @param {string} waiter */
export const taskHref = (task, waiter = "") => here({ ...NO_PANEL, task, waiter });

/** @param {string} address */
export const addressHref = (address) => href({ view: address.startsWith("#") ? "channel" : "session", name: address });

/** Names what the main column shows, whatever is open beside it. @param {Place} place */
export const mainPlace = (place) => href({ ...place, ...NO_PANEL });
