// The messages that match a search, newest first.

import { get } from "../api.js";
import { h } from "../dom.js";
import { byDay, card } from "../messages.js";
import { counted, empty } from "../parts.js";
import { here } from "../route.js";

/** @import { Card } from "../types.d.ts" */
/** @import { Loader } from "./index.js" */

/** @param {Card} message @param {string[]} parts Every second one has matched. */
function hit(message, parts) {
  const marked = parts.map((part, index) => (index % 2 ? h("mark", null, part) : part));
  return card(message, { body: h("div.prose", null, marked) });
}

/**
 * A time on a day of the browser's zone, which is the one that the list shows. The node's may be another.
 * @param {string | undefined} date
 * @param {string} time
 */
function instant(date, time) {
  const local = new Date(`${date}T${time}`);
  return Number.isNaN(local.getTime()) ? date : local.toISOString();
}

/** @type {Loader} */
export async function search(place) {
  const { query = "", sender, channel, before } = place;
  const title = "Search";
  if (![query, sender, channel, place.since, place.until].some((part) => part?.trim())) {
    const help = "Open and closed mail, channels and attached files. Case and accents do not matter.";
    return { title, content: empty("search", "Search every message", help) };
  }
  const since = instant(place.since, "00:00:00");
  const until = instant(place.until, "23:59:59.999");
  const page = await get("search", { query, sender, channel, since, until, before: Number(before) || null });
  const about = `${counted(page.count, before ? "earlier message" : "message")}, newest first`;
  const oldest = page.messages.at(-1);
  if (!oldest) {
    return {
      title,
      about,
      content: empty("search", "No message has all of these words", "Try fewer words, or clear a filter."),
    };
  }
  return {
    title,
    about,
    content: [
      before && h("a.paging", { href: here({ before: "" }) }, "Back to the newest"),
      byDay(page.messages, (message) => hit(message, page.excerpts[message.id])),
      page.older && h("a.paging", { href: here({ before: String(oldest.seq) }) }, "Earlier matches"),
    ],
  };
}
