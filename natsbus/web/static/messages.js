// Messages, in a timeline or as the hits of a search.

import { post } from "./api.js";
import { button, h, rendered } from "./dom.js";
import {
  agentOf,
  avatar,
  chip,
  clock,
  counted,
  day,
  icon,
  link,
  party,
  secondsSince,
  span,
  tone,
  words,
} from "./parts.js";
import { beginAnswer } from "./reply.js";
import { route, taskHref, threadHref } from "./route.js";
import { cancelButton, choiceButtons, closeButton, wholeButton } from "./steering.js";

/** @import { Children } from "./dom.js" */
/** @import { Card, Overview } from "./types.d.ts" */

const UNREMARKABLE = ["chat", "info", "request", "response"];

/** @type {Record<string, string>} */
const PROGRESS = { delivered: "unread", woken: "woken, unread", asked: "asked a question", result: "the result is in" };

/** How far a message has come. @param {string} progress @param {string | null} [holder] @param {string} [note] */
export function progressMark(progress, holder, note) {
  const isQuiet = progress === "closed";
  return h(
    "span.state",
    { class: isQuiet ? "plain" : tone(progress), title: note },
    isQuiet && icon("check"),
    PROGRESS[progress] ?? words(progress),
    holder && ` · ${holder}`,
  );
}

/** @param {string} due */
function deadline(due) {
  const late = secondsSince(due);
  return late > 0 ? chip("overdue") : chip("due", `due in ${span(-late)}`);
}

/** @param {Card} message */
function labels(message) {
  return [
    message.person && h("span.chip.person", null, "person"),
    message.delegation && chip("delegation"),
    !UNREMARKABLE.includes(message.type) && chip(message.type),
    message.status && message.status !== "done" && chip(message.status),
    message.priority !== "normal" && chip(message.priority),
    message.open && message.due && deadline(message.due),
  ];
}

/** @param {Card} message */
function actions(message) {
  const { id } = message;
  const isOwnTask = message.delegation && agentOf(message.from) === "owner"; // Closing that would only cancel it.
  return [
    message.delegation && link("Task", taskHref(id)),
    message.answerable && button("Answer", () => beginAnswer(id)),
    message.open && message.here && !isOwnTask && closeButton(message),
    message.open && message.delegation && cancelButton({ id, text: message.line }),
  ];
}

/**
 * @param {Card} message
 * @param {object} [parts]
 * @param {Children} [parts.body] What to show in place of its text.
 * @param {Children} [parts.details] Its attachments and trace, if it is the chosen message of the open thread.
 * @param {string} [parts.opener] The name of the link that makes it that.
 */
export function card(message, { body, details, opener = "Open" } = {}) {
  const { id } = message;
  const attachments = !details && message.attached > 0 && counted(message.attached, "attachment");
  // A list offers no choices under a part of a question, since the rest may change what they mean.
  const offersChoices = message.answerable && message.choices.length > 0 && (!message.cut || Boolean(details));
  return h(
    "article.message",
    {
      "data-key": id,
      "data-opens": !details && threadHref(id),
      tabindex: -1,
      "aria-current": route().thread === id && "true",
    },
    avatar(message.from),
    h("header", null, party(message.from), icon("arrow", "to"), party(message.to), labels(message), clock(message.ts)),
    body ?? [rendered(message.html), message.cut && wholeButton(id)],
    offersChoices && h("div.choices", null, choiceButtons(id, message.choices)),
    details,
    h(
      "footer",
      null,
      message.state && progressMark(message.state, message.open ? message.holder : null, message.note),
      attachments && h("span.state", null, icon("files"), attachments),
      h("span.actions", null, !details && h("a.small.opener", { href: threadHref(id) }, opener), actions(message)),
    ),
  );
}

/** The messages under the names of their days. @param {Card[]} messages @param {(message: Card) => Children} draw */
export function byDay(messages, draw = card) {
  return messages.map((message, index) => {
    const name = day(message.ts);
    const isNewDay = index === 0 || name !== day(messages[index - 1].ts);
    return [isNewDay && h("div.day", { "data-key": name }, name), draw(message)];
  });
}

/** Mark as read those of these messages that are for the owner. @param {Card[]} messages @param {Overview} overview */
export function markRead(messages, overview) {
  const mentions = overview.mentions.map((mention) => mention.id);
  const forOwner = messages.filter(({ id, mine, unread }) => (mine && unread) || mentions.includes(id));
  // If this fails, the next refresh tries again.
  for (const id of new Set(forOwner.map((message) => message.id))) post("read", { id }).catch(() => {});
}
