// Writing, closing and cancelling.

import { get, post } from "./api.js";
import { $, toast } from "./dom.js";
import { chosenReply } from "./thread.js";

function composer(form, call, done) {
  const { text } = form.elements;
  const [fault, send] = [form.querySelector(".fault"), form.querySelector("button")];
  // One key for one draft, so that sending it again after a fault stores it once.
  let key;
  form.addEventListener("input", (event) => {
    key = null;
    fault.textContent = "";
    event.target.dataset.chosen = "yes";
  });
  text.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  });
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (send.disabled) return;
    const [name, values] = call();
    send.disabled = text.readOnly = true;
    try {
      const sent = await post(name, { ...values, text: text.value, key: (key ??= crypto.randomUUID()) });
      key = null;
      text.value = fault.textContent = "";
      if (sent.warnings) toast(`Sent. ${sent.warnings.join(" ")}`);
      done();
    } catch (error) {
      fault.textContent = error.message;
    } finally {
      send.disabled = text.readOnly = false;
    }
  });
}

export function startComposers(done) {
  const { to, type } = $("write").elements;
  composer(
    $("write"),
    () => ["send", { to: to.value, type: to.value.trim().startsWith("#") ? "chat" : type.value }],
    done,
  );
  composer($("reply"), chosenReply, done);
}

/** The note that the owner gave, or null if they thought better of it. */
function confirmed(title, effect, verb) {
  const dialog = $("confirm");
  dialog.querySelector("h2").textContent = title;
  dialog.querySelector("p").textContent = effect;
  dialog.querySelector(".primary").textContent = verb;
  dialog.querySelector("form").reset();
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === "yes" ? dialog.querySelector("input").value : null);
  });
}

export const STEERING = {
  async close({ id, delegation }) {
    const note =
      delegation === undefined
        ? ""
        : await confirmed(
            "Close this delegation as done?",
            "It leaves the inbox, and your note goes to its sender as the result.",
            "Close as done",
          );
    if (note !== null) toast((await post("close", { id, note })).note ?? "Closed.");
  },

  async cancel({ id, waiter, task }) {
    const note = await confirmed(
      "Cancel this work?",
      "The wait ends, a job on this host stops, and both sides are told.",
      "Cancel the work",
    );
    if (note === null) return;
    await post("cancel", { id, waiter, task_id: task, note });
    toast("Cancelled.");
  },

  async whole({ id }) {
    $("reader").querySelector("pre").textContent = (await get("text", { id })).text;
    $("reader").showModal();
  },
};
