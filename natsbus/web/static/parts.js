// Small pieces that several views share.

import { h, svg } from "./dom.js";
import { addressHref } from "./route.js";

const ICONS = {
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
  check: "M3.5 8.5l3 3 6-7",
};

export function icon(name, label) {
  const meaning = label ? { role: "img", "aria-label": label } : { "aria-hidden": "true" };
  const title = label && svg("title", null, label);
  return svg("svg", { class: "icon", viewBox: "0 0 16 16", ...meaning }, title, svg("path", { d: ICONS[name] }));
}

const TONES = {
  good: "result done closed online answer",
  busy: "dispatched in_progress needs_verification delegation",
  warn: "asked question high idle queued",
  bad: "urgent failed overdue bug",
  loop: "circular",
};

export const tone = (word) => Object.keys(TONES).find((name) => TONES[name].split(" ").includes(word)) ?? "plain";

export const words = (term) => term.replaceAll("_", " ");

export const chip = (word, text = words(word)) => h("span.chip", { class: tone(word) }, text);

export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export const agentOf = (address) => address.split(/[@/]/)[0];

export function hue(address) {
  return [...agentOf(address)].reduce((sum, letter) => (sum * 31 + letter.charCodeAt(0)) % 9973, 0) % 8;
}

export function avatar(address, { person, state } = {}) {
  const mark = state && h("i.presence", { class: state });
  return h("span.avatar", { "data-hue": person ? "owner" : hue(address), "aria-hidden": "true" }, address[0], mark);
}

/** The agent in bold, and then the rest of its address. */
export function name(address) {
  const agent = agentOf(address);
  return [h("b", null, agent), address.slice(agent.length)];
}

export const party = (address) => h("a.party", { href: addressHref(address) }, name(address));

export function span(seconds) {
  const [size, unit] = [
    [86400, "d"],
    [3600, "h"],
    [60, "m"],
  ].find(([size]) => seconds >= size) ?? [1, "s"];
  return `${Math.max(Math.round(seconds / size), 0)}${unit}`;
}

export const secondsSince = (stamp) => (Date.now() - new Date(stamp)) / 1000;

export function clock(stamp, options = { hour: "2-digit", minute: "2-digit" }) {
  const date = new Date(stamp);
  return h(
    "time",
    { datetime: stamp, title: date.toLocaleString() },
    date.toLocaleTimeString([], { ...options, hourCycle: "h23" }),
  );
}

export function day(stamp) {
  const date = new Date(stamp);
  return date.toDateString() === new Date().toDateString()
    ? "Today"
    : date.toLocaleDateString([], { dateStyle: "medium" });
}

/** Text in which `backticks` mark commands. */
export const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", null, part) : part));

export function empty(symbol, title, help) {
  return h("div.empty", null, icon(symbol), h("h2", null, title), h("p", null, withCode(help)));
}

export function button(action, text, data = {}, style = "small") {
  const attributes = Object.fromEntries(Object.entries(data).map(([key, value]) => [`data-${key}`, value]));
  return h("button", { class: style, "data-action": action, "data-key": action, ...attributes }, text);
}
