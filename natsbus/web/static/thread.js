// The side panel for a thread, with the trace and the attachments of its chosen message.

import { get } from "./api.js";
import { $, button, h, morph, rendered } from "./dom.js";
import { byDay, card, markRead } from "./messages.js";
import { sidePane } from "./pane.js";
import { clock, counted, link } from "./parts.js";
import { offerReplying } from "./reply.js";
import { here } from "./route.js";
import { wholeButton } from "./steering.js";

/** @import { Card, Extras, Overview, Step, ThreadPage, Trace } from "./types.d.ts" */

/** The chosen message, as of the last drawing. */
let chosen = "";

/** @param {Trace} trace */
function traceList({ steps, note }) {
  /** @param {Step} step */
  const item = ({ step, host, at }) =>
    h("li", { class: step }, h("b", null, step), `on ${host}`, at && clock(at, "medium"));
  return h("div.trace", null, h("ol", { "aria-label": "Trace" }, steps.map(item)), note && h("p", null, note));
}

/** @param {string} id @param {Extras} extras */
function attachments(id, { attachments, earlier, later, count }) {
  const figures = attachments.map(({ number, name, html, cut }) =>
    h("figure", { "data-key": number }, h("figcaption", null, name, cut && wholeButton(id, number)), rendered(html))
  );
  if (attachments.length === count) return figures;
  const pager = h(
    "p.pager",
    null,
    counted(count, "attachment"),
    earlier !== null && link("Previous attachments", here({ skip: String(earlier) })),
    later !== null && link("Next attachments", here({ skip: String(later) })),
  );
  return [pager, figures];
}

/** @param {ThreadPage} page @param {(message: Card) => HTMLElement} draw */
function messages(page, draw) {
  return [
    page.older && button("Earlier messages", () => sidePane.turnTo("end", page.messages[0].seq), "paging"),
    byDay(page.messages, draw),
    page.newer && button("Later messages", () => sidePane.turnTo("top", page.later ?? undefined), "paging"),
  ];
}

/** Bring the chosen message into view, from its first line. */
function reveal() {
  const row = $("thread").querySelector("[aria-current]");
  const isTall = row && row.clientHeight > $("thread").clientHeight;
  row?.scrollIntoView({ block: isTall ? "start" : "nearest" });
}

/**
 * Fetch a thread, and give the function that draws it.
 * @param {string} id
 * @param {number} skip How many of the message's attachments to pass over.
 * @param {Overview} overview
 */
export async function loadThread(id, skip, overview) {
  const shown = sidePane.page?.messages;
  const stays = shown && (id === chosen || shown.some((message) => message.id === id));
  const place = stays ? sidePane.place : `thread ${id}`;
  const [page, extras] = await Promise.all([
    sidePane.load(place, (before) => get("thread", { id, before, around: !stays })),
    get("message", { id, skip }),
  ]);

  /** @param {Card} message */
  function draw(message) {
    if (message.id !== id) return card(message, { opener: "Trace" });
    return card(message, { details: [attachments(id, extras), traceList(extras.trace)] });
  }

  return () => {
    const about = h("p", null, counted(page.count, "message"), " · ", h("code", null, id));
    morph($("panel-heading"), [h("h2", null, "Thread"), about]);
    offerReplying(page.thread_id, id, page.reply_options);
    sidePane.show(place, messages(page, draw), page);
    if (!stays || id !== chosen) reveal();
    chosen = id;
    markRead(page.messages, overview);
  };
}
