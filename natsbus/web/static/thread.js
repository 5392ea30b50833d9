// The side panel: one thread, with the trace and attachments of the chosen message, and the ways to reply.

import { get, post } from "./api.js";
import { $, h, morph, rendered, show } from "./dom.js";
import { card, timeline } from "./messages.js";
import { button, clock, counted, empty } from "./parts.js";

function trace({ steps, note }) {
  const step = (one) =>
    h(
      "li",
      { class: one.step },
      h("b", null, one.step),
      `on ${one.host}`,
      one.at && clock(one.at, { timeStyle: "medium" }),
    );
  return h("div.trace", null, h("ol", { "aria-label": "Trace" }, steps.map(step)), note && h("p", null, note));
}

function attachment({ name, html, cut }, id) {
  return h(
    "figure",
    null,
    h("figcaption", null, name, cut && button("whole", "Show all of it", { id })),
    rendered(html),
  );
}

/** Each way to reply is a call and its arguments. The first is the likeliest, and never ends another's delegation. */
function ways(messages, id, me) {
  const theirs = messages.filter((message) => ![me, "natsbus"].includes(message.from));
  const open = theirs.filter((message) => message.open && message.here).reverse();
  const answer = (text) => (message) => [text(message), ["reply", { id: message.id }]];
  const parties = messages
    .toReversed()
    .flatMap(({ from, to, holder }) => (to.startsWith("#") ? [to] : [from, holder ?? to]));
  return [
    ...open
      .filter((message) => message.mine || (message.type === "question" && !message.delegation))
      .map(
        answer(({ from, delegation, type }) =>
          delegation ? `Send ${from} the result` : type === "question" ? `Answer ${from}` : `Reply to ${from}`,
        ),
      ),
    ...[...new Set(parties)]
      .filter((to) => ![me, "natsbus"].includes(to))
      .map((to) => [to.startsWith("#") ? `Post in ${to}` : `Write to ${to}`, ["send", { to, in_reply_to: id }]]),
    ...open
      .filter((message) => message.delegation && !message.mine)
      .map(answer(({ from }) => `Finish it: send ${from} the result`)),
  ];
}

let calls = new Map();

/** The call that the reply form stands for now. */
export const chosenReply = () => calls.get($("reply").elements.how.value);

function offer(options, thread) {
  const { how, text } = $("reply").elements;
  // What the owner is typing must not go to someone else because the thread moved on.
  const held = how.dataset.thread === thread && (text.value || how.dataset.chosen) && how.value;
  const before = calls;
  calls = new Map();
  for (const [label, call] of options) if (!calls.has(label)) calls.set(label, call);
  if (held) calls.set(held, before.get(held));
  morph(
    how,
    [...calls.keys()].map((label) => h("option", { value: label, "data-key": label }, label)),
  );
  how.value = held || calls.keys().next().value;
  if (!held) delete how.dataset.chosen;
  how.dataset.thread = thread;
  $("reply").hidden = calls.size === 0;
}

/** Fetch the thread, and give the function that draws it. */
export async function loadThread({ thread: id, earlier }, overview) {
  let page, chosen;
  try {
    [page, chosen] = await Promise.all([get("thread", { id, before: earlier }), get("message", { id })]);
  } catch (fault) {
    if (fault.offline || fault.locked) throw fault;
    return () => {
      morph($("panel-heading"), h("h2", null, "Thread"));
      show($("thread"), id, empty("search", "No such message", "It may have been deleted, or belong to another bus."));
      offer([], id);
    };
  }
  const details = [chosen.attachments.map((one) => attachment(one, id)), trace(chosen.trace)];
  const draw = (message) => card(message, message.id === id ? { details } : { opener: "Trace" });
  return () => {
    const moved = $("thread").dataset.place !== page.thread_id;
    morph($("panel-heading"), [
      h("h2", null, "Thread"),
      h("p", null, counted(page.count, "message"), " · ", h("code", null, id)),
    ]);
    show($("thread"), page.thread_id, timeline(page, draw, "earlier"), true);
    if (moved) $("thread").querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
    offer(ways(page.messages, id, overview.me), page.thread_id);
    for (const message of page.messages.filter((one) => one.mine && one.unread)) {
      post("read", { id: message.id }).catch(() => {}); // the next refresh tries again
    }
  };
}
