// Telling the owner what came of an action, and asking before one that cannot be undone.

import { Fault } from "./api.js";
import { $, button, find, h, morph } from "./dom.js";
import { withCode } from "./parts.js";

/** @typedef {{ text: string, warnings?: string[] }} Outcome */

/** @param {Outcome} outcome */
export function describe({ text, warnings = [] }) {
  return [h("p", null, withCode(text)), warnings.map((warning) => h("p.warning", null, withCode(warning)))];
}

let fading = 0;

/** Good news fades. A warning stays until it is dismissed. @param {Outcome} outcome */
export function toast(outcome) {
  const dismiss = () => morph($("toast"), null);
  const stays = Boolean(outcome.warnings?.length);
  clearTimeout(fading);
  delete $("toast").dataset.outage;
  morph($("toast"), [describe(outcome), button("Dismiss", dismiss)]);
  if (!stays) fading = setTimeout(dismiss, 4000 + 50 * outcome.text.length);
}

/** @param {Fault} fault */
export function toastFault(fault) {
  toast({ text: "That did not work.", warnings: [fault.message] });
  $("toast").toggleAttribute("data-outage", fault.offline);
}

/** Show a fault, or with none clear it. @param {Element} holder @param {Fault} [fault] */
export function showFault(holder, fault) {
  morph(holder, fault && withCode(fault.message));
  holder.toggleAttribute("data-outage", Boolean(fault?.offline));
}

/** Take down the faults that said no more than that the node was away. */
export function clearOutages() {
  for (const holder of document.querySelectorAll("[data-outage]")) showFault(holder);
}

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {string} quote The message or the task that it is about.
 * @property {string} effect What will happen.
 * @property {string} verb
 * @property {string} [note] The label of a field for text, if there is one.
 * @property {string} [suggestions] The id of a list of values for that field.
 * @property {boolean} [needsNote]
 * @property {boolean} [needsAddress]
 * @property {(given: { note: string, to: string, key: string }) => Promise<Outcome>} act
 */

/** Ask, and act on a yes. After a fault the dialog stays open, with what was typed. @param {Question} question */
export function confirm(question) {
  const dialog = find("#confirm", HTMLDialogElement);
  const form = find("form", HTMLFormElement, dialog);
  const note = find("[name=note]", HTMLInputElement, form);
  const to = find("[name=to]", HTMLInputElement, form);
  const yes = find(".primary", HTMLButtonElement, form);
  const no = find("[name=no]", HTMLButtonElement, form);
  const fault = find(".fault", HTMLElement, form);

  form.reset();
  showFault(fault);
  morph(find("h2", HTMLElement, form), question.title);
  morph(find("blockquote", HTMLElement, form), withCode(question.quote));
  morph(find(".effect", HTMLElement, form), question.effect);
  note.placeholder = question.note ?? "";
  note.setAttribute("list", question.suggestions ?? "");
  note.hidden = !question.note;
  note.required = Boolean(question.needsNote);
  to.hidden = !question.needsAddress;
  to.required = Boolean(question.needsAddress);

  // With the same key, trying again after an outage does it once.
  const key = crypto.randomUUID();
  no.onclick = () => dialog.close();

  /** A landing takes as long as its test, and the dialog may ask something else by then. */
  const isAsked = () => form.onsubmit === submit;

  /** @param {SubmitEvent} event */
  async function submit(event) {
    event.preventDefault();
    yes.disabled = true;
    morph(yes, `${question.verb}…`);
    try {
      const outcome = await question.act({ note: note.value, to: to.value, key });
      if (isAsked()) dialog.close();
      toast(outcome);
    } catch (error) {
      if (isAsked() && dialog.open) showFault(fault, Fault.from(error));
      else toastFault(Fault.from(error));
    }
    if (isAsked()) offer();
  }

  function offer() {
    yes.disabled = false;
    morph(yes, question.verb);
  }
  form.onsubmit = submit;
  offer();
  dialog.showModal();
}
