// The form under a thread. Only what the owner does changes who gets the text, and never what arrives.

import { post } from "./api.js";
import { Composer } from "./composer.js";
import { find, h, morph, redraw } from "./dom.js";
import { sidePane } from "./pane.js";
import { withCode } from "./parts.js";
import { route, threadHref } from "./route.js";

/** @import { ReplyOption } from "./types.d.ts" */

const form = find("#reply", HTMLFormElement);
const select = find("select", HTMLSelectElement, form);
const effect = find(".effect", HTMLElement, form);

/** The reply options that the thread has now, the one to suggest first. @type {ReplyOption[]} */
let offered = [];
/** The options that the menu holds. @type {ReplyOption[]} */
let listed = [];
/** The one that the form shows. @type {ReplyOption} */
let shown;
/** Whether the owner picked that one, in the menu or with an Answer button. */
let picked = false;
/** The message that the form has been set up for. */
let openMessage = "";
/** A question whose Answer button was pressed, until its thread is drawn. */
let toAnswer = "";

const composer = new Composer(form, {
  target: () => shown,
  send({ text, target, key }) {
    if (target.call === "reply") return post("reply", { id: target.id ?? "", text, key });
    return post("send", { to: target.to, thread_id: target.thread_id, in_reply_to: target.id, text, key });
  },
  onSent() {
    // An answer is given once. An afterthought goes to the same session, as a remark.
    picked = false;
    show(offered.find((option) => option.call === "send" && option.to === shown.to) ?? shown);
    sidePane.turnTo("end");
  },
});

// No line of the menu may move while it is open. So while it has the focus, only a press on it fills it anew.
select.addEventListener("pointerdown", () => show(shown));

// This runs before the composer's own listener on the form, which stores the draft with its new target.
select.addEventListener("input", () => {
  picked = true;
  shown = listed[select.selectedIndex];
  explain();
});

/** @param {ReplyOption} option */
const asOffered = (option) => offered.find((one) => one.key === option.key);

/** @param {ReplyOption} option */
function show(option) {
  shown = option;
  listed = asOffered(option) ? offered : [option, ...offered];
  morph(select, listed.map(({ key, label }) => h("option", { value: key, "data-key": key }, label)));
  select.value = option.key;
  explain();
}

function explain() {
  const isStale = !asOffered(shown);
  const warning = `That message has been closed meanwhile. Your text would still go to ${shown.to}.`;
  morph(effect, isStale ? warning : withCode(shown.effect));
  effect.classList.toggle("warning", isStale);
}

/** The option for a message that the owner has just opened. A draft or a pick stands. @param {string} thread */
function optionOnOpening(thread) {
  const place = `thread ${thread}`;
  if (place !== composer.place) {
    picked = false;
    return composer.moveTo(place) ?? offered.at(0);
  }
  if (composer.text.value) return shown;
  return picked ? asOffered(shown) ?? shown : offered.at(0);
}

/** If the question has been closed meanwhile, what is left is a remark to the session that asked it. */
function showAnswer() {
  show(offered.find((option) => option.call === "reply" && option.id === toAnswer) ?? offered[0]);
  picked = true;
  toAnswer = "";
  composer.edited();
  // The thread may have come late, when the owner is in the middle of a sentence elsewhere.
  if (!document.activeElement?.matches("input, textarea")) composer.text.focus();
}

/** @param {string} thread @param {string} message The one that is open. @param {ReplyOption[]} options */
export function offerReplying(thread, message, options) {
  offered = options;
  const option = message === openMessage ? shown : optionOnOpening(thread);
  form.hidden = !option;
  form.inert = false;
  if (!option) {
    openMessage = "";
    return;
  }
  if (message === toAnswer) showAnswer();
  else if (message === openMessage && select.matches(":focus")) explain();
  else show(option);
  openMessage = message;
}

/** Lock the form until the message that the owner has turned to is drawn. It is still set up for another. */
export function awaitMessage(message = "") {
  if (message !== toAnswer) toAnswer = "";
  form.inert = message !== openMessage || toAnswer !== "";
  if (message) return;
  hideReplying();
  openMessage = "";
  picked = false;
}

export function hideReplying() {
  form.hidden = true;
}

/** Open a question's thread, ready to answer that very question. @param {string} id */
export function beginAnswer(id) {
  toAnswer = id;
  if (route().thread === id) redraw();
  else location.hash = threadHref(id);
}
