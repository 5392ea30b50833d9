// A form for writing. Its draft belongs to the place where it was typed, and is kept in the browser until it is sent.

import { Fault } from "./api.js";
import { find, morph } from "./dom.js";
import { describe, showFault, toast, toastFault } from "./feedback.js";
import { receipt } from "./steering.js";

/** @import { Sent } from "./types.d.ts" */

/**
 * `target` says where the text goes. `key` makes one message of a draft that is sent again after a fault.
 * @template Target
 * @typedef {{ text: string, target: Target, key: string }} Draft
 */

const touchScreen = matchMedia("(pointer: coarse)");

/** @template Target */
export class Composer {
  place = "";
  #key = crypto.randomUUID().toString();
  /** The places whose drafts are on their way. @type {Set<string>} */
  #sending = new Set();

  /**
   * @param {HTMLFormElement} form
   * @param {object} owner
   * @param {() => Target} owner.target Where the form says that its text goes.
   * @param {(draft: Draft<Target>) => Promise<Sent>} owner.send
   * @param {() => void} owner.onSent Not called if the owner has chosen another target meanwhile.
   */
  constructor(form, owner) {
    this.owner = owner;
    this.text = find("textarea", HTMLTextAreaElement, form);
    this.button = find("button", HTMLButtonElement, form);
    this.fault = find(".fault", HTMLElement, form);
    this.receipt = find(".receipt", HTMLElement, form);

    form.addEventListener("input", () => this.edited());
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#submit();
    });
    this.text.addEventListener("keydown", (event) => {
      // A touch keyboard has no Shift+Enter, so there Enter starts a line.
      if (event.key !== "Enter" || event.shiftKey || event.isComposing || touchScreen.matches) return;
      event.preventDefault();
      form.requestSubmit();
    });
  }

  /** Show the draft of another place, and give its target if there is one. @param {string} place */
  moveTo(place) {
    /** @type {Draft<Target> | null} */
    const draft = JSON.parse(localStorage.getItem(`draft ${place}`) ?? "null");
    this.place = place;
    this.text.value = draft?.text ?? "";
    this.#key = draft?.key ?? crypto.randomUUID();
    this.#clearRemarks();
    this.#lockWhileSending();
    return draft?.target;
  }

  /** Keep the draft, whose text or target has changed. */
  edited() {
    this.#key = crypto.randomUUID();
    this.#clearRemarks();
    localStorage.removeItem(`draft ${this.place}`);
    if (!this.text.value) return;
    try {
      localStorage.setItem(`draft ${this.place}`, JSON.stringify(this.#draft()));
    } catch {
      morph(this.fault, "This draft is too long for the browser to keep. Send it before you go elsewhere.");
    }
  }

  /** @returns {Draft<Target>} */
  #draft() {
    return { text: this.text.value, target: this.owner.target(), key: this.#key };
  }

  #clearRemarks() {
    showFault(this.fault);
    morph(this.receipt, null);
  }

  #lockWhileSending() {
    const isSending = this.#sending.has(this.place);
    this.button.disabled = isSending;
    this.text.readOnly = isSending;
  }

  /** The owner may have gone elsewhere by the time the node answers, and the form then holds another draft. */
  async #submit() {
    const { place } = this;
    const draft = this.#draft();
    if (this.#sending.has(place)) return;
    this.#sending.add(place);
    this.#lockWhileSending();
    try {
      const outcome = receipt(await this.owner.send(draft));
      localStorage.removeItem(`draft ${place}`);
      if (place !== this.place) return toast(outcome);
      if (draft.key === this.#key) this.owner.onSent();
      this.moveTo(place);
      morph(this.receipt, describe(outcome));
    } catch (error) {
      if (place === this.place) showFault(this.fault, Fault.from(error));
      else toastFault(Fault.from(error));
    } finally {
      this.#sending.delete(place);
      this.#lockWhileSending();
    }
  }
}
