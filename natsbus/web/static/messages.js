// Messages, in a timeline or as the hits of a search.

import { h, rendered } from "./dom.js";
import { avatar, button, chip, clock, counted, day, icon, party, secondsSince, span } from "./parts.js";
import { here, route, threadHref } from "./route.js";

const UNREMARKABLE = ["chat", "info", "request", "response"];

function labels(message) {
  const late = message.due && message.open && secondsSince(message.due);
  return [
    message.person && h("span.chip.person", null, "person"),
    message.delegation && chip("delegation"),
    !UNREMARKABLE.includes(message.type) && chip(message.type),
    message.priority !== "normal" && chip(message.priority),
    late ? chip(late > 0 ? "overdue" : "due", late > 0 ? "overdue" : `due in ${span(-late)}`) : null,
  ];
}

function state({ state, open, holder, note }) {
  const text = { delivered: "unread", woken: "woken, unread", asked: "asked a question" }[state] ?? state;
  const by = open && holder ? ` · ${holder}` : "";
  return (
    state &&
    h("span.state", { class: state, title: note }, state === "closed" && icon("check"), text.replace("_", " ") + by)
  );
}

function actions(message) {
  const { id, open, delegation } = message;
  return [
    open && message.here && button("close", "Close", { id, delegation }),
    open && delegation && button("cancel", "Cancel", { id }),
  ];
}

/** A message with `details` is the chosen one of the open thread. */
export function card(message, { body = rendered(message.html), details, opener = "Open" } = {}) {
  const { id } = message;
  return h(
    "article.message",
    { "data-key": id, "data-opens": !details && id, tabindex: -1, "aria-current": route().thread === id && "true" },
    avatar(message.from, { person: message.person }),
    h("header", null, party(message.from), icon("arrow", "to"), party(message.to), labels(message), clock(message.ts)),
    body,
    message.cut && !message.excerpt && button("whole", "Show all of it", { id }, "small more"),
    details,
    h(
      "footer",
      null,
      state(message),
      !details && message.attached
        ? h("span.state", null, icon("files"), counted(message.attached, "attachment"))
        : null,
      h("span.actions", null, !details && h("a.small", { href: threadHref(id) }, opener), actions(message)),
    ),
  );
}

export function timeline(page, draw = card, paging = "before") {
  const rows = page.messages.flatMap((message, index) => {
    const newDay = index === 0 || day(message.ts) !== day(page.messages[index - 1].ts);
    return [newDay && h("div.day", { "data-key": message.id }, day(message.ts)), draw(message)];
  });
  return [
    page.older &&
      h("a.paging", { "data-key": "older", href: here({ [paging]: page.messages[0].seq }) }, "Earlier messages"),
    rows,
    route()[paging] && h("a.paging", { "data-key": "newest", href: here({ [paging]: null }) }, "Back to the newest"),
  ];
}

const bare = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
const WORD = /([\p{L}\p{N}\p{M}]+)/u;

export function hit(message, query) {
  const stems = bare(query)
    .split(WORD)
    .filter((_, index) => index % 2)
    .map((word) => word.slice(0, Math.max(word.length - 3, 5)));
  const parts = message.excerpt
    .split(WORD)
    .map((part) => (stems.some((stem) => bare(part).startsWith(stem)) ? h("mark", null, part) : part));
  return card(message, { body: h("div.prose", null, parts) });
}
