// Small pieces that several views share.

import { h, svg } from "./dom.js";
import { addressHref } from "./route.js";

/** @import { Children } from "./dom.js" */
/** @import { SessionView, Tokens } from "./types.d.ts" */

const ICONS = {
  needs: "M2.5 7.5L8 2.5l5.5 5v6h-4v-4h-3v4h-4z",
  branch: "M5 2.5v11M11.5 4v1c0 3-6.5 2-6.5 5.5",
  report: "M3 13.5V8M8 13.5v-11M13 13.5V6",
  traffic: "M2 8h2.5l2-5 3 10 2-5H14",
  inbox: "M2 9l2-6h8l2 6v4H2zM2 9h3.5l1 2h3l1-2H14",
  waits: "M8 14A6 6 0 108 2a6 6 0 000 12zM8 5v3.2l2 1.3",
  jobs: "M2 3h12v10H2zM5 6.5l2 1.5-2 1.5M9 10h2",
  files: "M4 2h5l3 3v9H4zM9 2v3h3",
  channel: "M6.5 2.5l-1.5 11M11 2.5l-1.5 11M3 6h10.5M2.5 10H13",
  search: "M7 11.5a4.5 4.5 0 100-9 4.5 4.5 0 000 9zM10.5 10.5L14 14",
  theme: "M13.5 9.6A5.8 5.8 0 116.4 2.5a5 5 0 007.1 7.1z",
  menu: "M2.5 4h11M2.5 8h11M2.5 12h11",
  close: "M4 4l8 8M12 4l-8 8",
  arrow: "M3 8h10M9.5 4.5L13 8l-3.5 3.5",
  bell: "M3 11.5h10l-1.2-2V6.5a3.8 3.8 0 00-7.6 0v3zM7 13.8h2",
  silent: "M3 11.5h10l-1.2-2V6.5a3.8 3.8 0 00-7.6 0v3zM7 13.8h2M2.5 2.5l11 11",
  alert: "M8 2.5l6 10.5H2zM8 7v2.5M8 11.2v.1",
  fold: "M6 4l4 4-4 4",
  check: "M3.5 8.5l3 3 6-7",
};

/** @typedef {keyof typeof ICONS} Icon */

/** @param {Icon} name @param {string} [label] Without one, the icon is mere decoration. */
export function icon(name, label) {
  const meaning = label ? { role: "img", "aria-label": label } : { "aria-hidden": "true" };
  const title = label && svg("title", null, label);
  return svg("svg", { class: "icon", viewBox: "0 0 16 16", ...meaning }, title, svg("path", { d: ICONS[name] }));
}

const TONES = {
  good: ["result", "done", "closed", "answer", "landed"],
  busy: ["dispatched", "in_progress", "needs_verification", "delegation", "working", "ready", "starting"],
  warn: ["asked", "question", "high", "queued", "stalled", "blocked", "limited"],
  bad: ["urgent", "failed", "declined", "refused", "overdue", "bug", "unreachable"],
  loop: ["circular"],
};

/** The class that colours a status, a type or a priority. @param {string} word */
export function tone(word) {
  const found = Object.entries(TONES).find(([, words]) => words.includes(word));
  return found?.[0] ?? "plain";
}

/** @param {string} term */
export const words = (term) => term.replaceAll("_", " ");

/** @param {string} word @param {string} text */
export const chip = (word, text = words(word)) => h("span.chip", { class: tone(word) }, text);

/** @param {string} status @param {string | null} reason */
export const statusChip = (status, reason) => chip(status, reason ? `${status}: ${reason}` : words(status));

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

/** @param {string} address */
export const agentOf = (address) => address.split(/[@/]/)[0];

/** One of eight colours, the same for all sessions of an agent. @param {string} address */
export function hue(address) {
  const agent = agentOf(address);
  if (agent === "owner") return "owner";
  return [...agent].reduce((sum, letter) => (sum * 31 + letter.charCodeAt(0)) % 9973, 0) % 8;
}

/** What a host that is out of reach last said may be long out of date. @param {SessionView} session */
export function presenceOf(session) {
  const state = session.activity === "starting" ? "starting" : session.state;
  return session.reachable === false && state !== "gone" ? "unreachable" : state;
}

/** @param {string} address @param {string} [presence] */
export function avatar(address, presence) {
  const dot = presence && h("i.presence", { class: presence });
  return h("span.avatar", { "data-hue": hue(address), "aria-hidden": "true" }, address[0], dot);
}

/** The agent in bold, and then the rest of its address. @param {string} address */
export function name(address) {
  const agent = agentOf(address);
  return [h("b", null, agent), address.slice(agent.length)];
}

/** @param {string} address */
export const party = (address) => h("a.party", { href: addressHref(address) }, name(address));

const UNITS = { d: 86400, h: 3600, m: 60 };

/** A rough length of time, such as `5m`. @param {number} seconds */
export function span(seconds) {
  const [unit, size] = Object.entries(UNITS).find(([, size]) => seconds >= size) ?? ["s", 1];
  return `${Math.max(Math.round(seconds / size), 0)}${unit}`;
}

/** @param {string} stamp */
export const secondsSince = (stamp) => (Date.now() - Date.parse(stamp)) / 1000;

/** @param {string} stamp @param {"short" | "medium"} timeStyle */
export function clock(stamp, timeStyle = "short") {
  const date = new Date(stamp);
  const text = date.toLocaleTimeString([], { timeStyle, hourCycle: "h23" });
  return h("time", { datetime: stamp, title: date.toLocaleString() }, text);
}

/** @param {string} stamp */
export function day(stamp) {
  const date = new Date(stamp);
  if (date.toDateString() === new Date().toDateString()) return "Today";
  return date.toLocaleDateString([], { dateStyle: "medium" });
}

/** A time of day, with its day unless that is today. @param {string} stamp */
export function when(stamp) {
  const date = day(stamp) === "Today" ? "" : new Date(stamp).toLocaleDateString([], { month: "short", day: "numeric" });
  return `${date} ${clock(stamp).textContent}`.trim();
}

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** The sum of some tokens, and of the costs that are known. @param {Tokens[]} used @param {(number | null)[]} costs */
export function tokenText(used, costs) {
  const count = used.reduce((sum, { input, cached, output }) => sum + input + cached + output, 0);
  const known = costs.filter((cost) => cost !== null);
  const money = known.length > 0 ? ` · $${known.reduce((sum, cost) => sum + cost).toFixed(2)}` : "";
  const lacksSome = known.length > 0 && known.length < costs.length;
  return `${COMPACT.format(count)} tokens${money}${lacksSome ? " or more" : ""}`;
}

/** A command to copy. One click selects all of it. @param {string} text */
export const command = (text) => h("code.command", { title: text }, text);

/** Text in which `backticks` mark commands. @param {string} text */
export const withCode = (text) => text.split(/`+/).map((part, index) => (index % 2 ? h("code", null, part) : part));

/** @param {Icon} symbol @param {string} title @param {string} help */
export function empty(symbol, title, help) {
  return h("div.empty", null, icon(symbol), h("h2", null, title), h("p", null, withCode(help)));
}

/** A link that looks like a button. @param {Children} text @param {string} href */
export const link = (text, href) => h("a.small", { href }, text);

/** A list of terms and their values, without those that have none. @param {Record<string, Children>} values */
export function facts(values) {
  const given = Object.entries(values).filter(([, value]) => value);
  const pairs = given.map(([term, value]) => h("div", { "data-key": term }, h("dt", null, term), h("dd", null, value)));
  return h("dl.facts", null, pairs);
}
