// The buttons that change something on the bus. Each says what it will do, and then what it has done.

import { get, post } from "./api.js";
import { button, find, rendered } from "./dom.js";
import { confirm, toast } from "./feedback.js";
import { counted } from "./parts.js";

/** @import { Outcome } from "./feedback.js" */
/** @import { Card, Sent } from "./types.d.ts" */

/**
 * A task is named by a message of it or, if it has none yet, by its id and the session that waits for it.
 * @typedef {{ id: string, waiter?: string, task_id?: string, text: string }} TaskName
 */

/** All that the command line would say about a send. @param {Sent} sent @returns {Outcome} */
export function receipt(sent) {
  const copies = sent.sent.length > 0 ? sent.sent : [sent];
  const recipients = copies.map((copy) => copy.to).join(", ");
  const verb = sent.queued ? "Queued for" : "Sent to";
  return { text: `${verb} ${recipients}. ${sent.note ?? ""}`, warnings: sent.warnings };
}

/** The answers that a question offers. @param {string} id @param {string[]} choices */
export function choiceButtons(id, choices) {
  /** @param {string} text */
  const choose = async (text) => toast(receipt(await post("answer", { id, text })));
  return choices.map((choice) => button(choice, () => choose(choice), "small choice final"));
}

/** @param {TaskName} task */
export function cancelButton({ text, ...task }) {
  return button("Cancel", () =>
    confirm({
      title: "Cancel this work?",
      quote: text,
      effect: "The wait ends, its job is stopped, and both sides are told.",
      verb: "Cancel the work",
      note: "A note for them (optional)",
      async act({ note }) {
        const cancelled = await post("cancel", { ...task, note });
        return { text: cancelled.note ?? "", warnings: cancelled.warnings };
      },
    }));
}

/** @param {TaskName} task */
export function finishButton({ text, ...task }) {
  return button("Finish", () =>
    confirm({
      title: "Finish this task yourself?",
      quote: text,
      effect: "Your text goes to the delegator as the result, and an executor that has begun is told to stop.",
      verb: "Send the result",
      note: "The result",
      needsNote: true,
      act: async ({ note, key }) => receipt(await post("finish", { ...task, text: note, key })),
    }));
}

/** @param {TaskName} task */
export function handOverButton({ id, text }) {
  return button("Hand over", () =>
    confirm({
      title: "Hand this task to somebody else?",
      quote: text,
      effect: "It is taken from its executor. The result still goes to the session that waits for it.",
      verb: "Hand it over",
      note: "A note for them (optional)",
      needsAddress: true,
      act: async ({ note, to, key }) => receipt(await post("hand_over", { id, to, note, key })),
    }));
}

/** @param {TaskName} task */
export function landButton({ id, text }) {
  return button("Land", () =>
    confirm({
      title: "Land this work?",
      quote: text,
      effect: "It is merged and tested in the clone on this host. The branch moves only if the test passes.",
      verb: "Land it",
      note: "The branch (default: the one that is checked out)",
      async act({ note }) {
        const landing = await post("land", { id, onto: note });
        if (!landing.landed) return { text: "It has not landed.", warnings: [landing.note] };
        return { text: `Landed on ${landing.landed}: ${landing.note}.` };
      },
    }));
}

/** @param {TaskName} task */
export function sendBackButton({ id, text }) {
  return button("Send back", () =>
    confirm({
      title: "Send this result back?",
      quote: text,
      effect: "The same executor goes on from its work, with your note.",
      verb: "Send it back",
      note: "What is to change",
      needsNote: true,
      act: async ({ note }) => receipt(await post("send_back", { id, note })),
    }));
}

/** @param {string[]} ids Tasks, or messages of them. @param {string} text */
export function retryButton(ids, text) {
  return button(ids.length > 1 ? `Retry all ${ids.length}` : "Retry", () =>
    confirm({
      title: ids.length > 1 ? `Retry these ${ids.length} tasks?` : "Retry this task?",
      quote: text,
      effect: "The work so far goes along. Tasks that were cancelled for coming later are sent again too.",
      verb: "Send again",
      note: "Another model (optional)",
      suggestions: "models",
      async act({ note }) {
        const { sent, refused } = await post("retry", { ids, model: note });
        const notSent = Object.entries(refused).map(([task, why]) => `${task} was not sent again. ${why}`);
        const warnings = [...notSent, ...new Set(sent.flatMap((one) => one.warnings))];
        return { text: `Sent ${counted(sent.length, "task")} again.`, warnings };
      },
    }));
}

/** @typedef {Pick<Card, "id" | "from" | "to" | "type" | "delegation" | "mine" | "unread" | "line">} Closable */

/** @param {Closable} message */
function effectOfClosing(message) {
  if (message.delegation) return `It leaves the inbox, and your note goes to ${message.from} as the result.`;
  const unread = message.unread ? `${message.to} has not read it, and now never will. ` : "";
  const wait = message.type === "result" ? "The wait for it ends. " : "";
  const question = message.type === "question" ? `${message.from} gets no answer. ` : "";
  return `${message.mine ? "" : unread}${wait}${question}This cannot be undone.`;
}

/** The owner's own mail closes at once, unless somebody waits for an answer to it. @param {Closable} message */
export function closeButton(message) {
  /** @param {{ note: string }} given */
  async function act({ note }) {
    const closed = await post("close", { id: message.id, note });
    return { text: `Closed. ${closed.note ?? ""}`, warnings: closed.warnings };
  }

  if (message.mine && !message.delegation && message.type !== "question") {
    return button("Close", async () => toast(await act({ note: "" })), "small final");
  }
  return button("Close", () =>
    confirm({
      title: message.mine ? "Close this message?" : `Take this out of the inbox of ${message.to}?`,
      quote: message.line,
      effect: effectOfClosing(message),
      verb: message.delegation ? "Close as done" : "Close it",
      note: message.delegation ? "The result (optional)" : undefined,
      act,
    }));
}

/** Without a glob, it releases all that the holder has there. @param {string} holder @param {string[]} repositories */
export function releaseButton(holder, repositories, glob = "") {
  return button(glob ? "Release" : `Release the files of ${holder}`, () =>
    confirm({
      title: `Release what ${holder} has reserved?`,
      quote: glob || `All its reservations in ${repositories.join(", ")}`,
      effect: "Other sessions can then reserve these files. The holder is told, in case it is still editing them.",
      verb: "Release",
      async act() {
        const ended = await post("release", { holder, repositories, glob });
        const globs = ended.reservations.map((reservation) => reservation.glob).join(", ");
        const text = globs ? `Released ${globs}.` : "Nothing was reserved any more.";
        return { text, warnings: ended.warning ? [ended.warning] : [] };
      },
    }));
}

/**
 * Opens the whole of a message, or of one of its attachments. A very long one comes piece by piece.
 * @param {string} id
 * @param {number} [attachment]
 */
export function wholeButton(id, attachment) {
  const pieces = find("#reader .pieces", HTMLElement);

  /** @param {number} start */
  async function read(start) {
    const { html, rest } = await get("text", { id, attachment, start });
    if (start === 0) pieces.replaceChildren();
    pieces.querySelector(".paging")?.remove();
    pieces.append(rendered(html));
    if (rest !== null) pieces.append(button("Show more", () => read(rest), "paging"));
    if (start === 0) find("#reader", HTMLDialogElement).showModal();
  }
  return button("Show all of it", () => read(0), "small more");
}
