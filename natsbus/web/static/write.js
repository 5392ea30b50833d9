// The form under the main column, which sends new mail and posts.

import { post } from "./api.js";
import { Composer } from "./composer.js";
import { find } from "./dom.js";
import { mainPane } from "./pane.js";
import { here, href, route } from "./route.js";

/** @import { Place } from "./route.js" */

const form = find("#write", HTMLFormElement);
const to = find("[name=to]", HTMLInputElement, form);
const type = find("[name=type]", HTMLSelectElement, form);

const isPost = () => to.value.trim().startsWith("#");

const composer = new Composer(form, {
  target: () => ({ to: to.value, type: isPost() ? "chat" : type.value }),
  send: ({ text, target, key }) => post("send", { ...target, text, key }),
  onSent() {
    // A kind is chosen for one message. An afterthought must not become a second delegation.
    type.value = "chat";
    if (route().before) location.hash = here({ before: "" });
    else mainPane.turnTo("end");
  },
});

to.addEventListener("input", () => (type.hidden = isPost()));

/** The address alone says whom to suggest, so the form need not wait for the node. @param {Place} place */
export function offerWriting({ view = "", name }) {
  const place = href({ view, name });
  if (place === composer.place) return;
  const isAddressed = ["session", "channel"].includes(view);
  const suggested = isAddressed ? name : "";
  const target = composer.moveTo(place);
  form.hidden = !isAddressed && !["traffic", "inbox"].includes(view);
  to.value = target?.to ?? suggested ?? "";
  type.value = target?.type ?? "chat";
  type.hidden = isPost();
}
