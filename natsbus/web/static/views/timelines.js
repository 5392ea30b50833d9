// The views that list messages, oldest first: all traffic, the owner's inbox, a channel and a session.

import { get } from "../api.js";
import { button, h } from "../dom.js";
import { byDay, markRead } from "../messages.js";
import { mainPane } from "../pane.js";
import { chip, empty, withCode } from "../parts.js";
import { here, mainPlace, threadHref } from "../route.js";
import { presenceLine, sessionFacts } from "./sessions.js";

/** @import { Children } from "../dom.js" */
/** @import { Place } from "../route.js" */
/** @import { Page } from "../types.d.ts" */
/** @import { Loader } from "./index.js" */

/**
 * @template {Page} Kind
 * @param {Place} place
 * @param {(before?: number) => Promise<Kind>} fetchPage
 */
function load(place, fetchPage) {
  if (place.before) return fetchPage(Number(place.before));
  return mainPane.load(mainPlace(place), fetchPage);
}

/** @param {Place} place @param {Page} page @param {Children} ifEmpty */
function timeline(place, page, ifEmpty) {
  const first = page.messages.at(0);
  if (!first && !place.before && !page.newer) return ifEmpty;
  return [
    page.older &&
    h("a.paging", { "data-key": "older", href: here({ before: String(first?.seq) }) }, "Earlier messages"),
    byDay(page.messages),
    place.before && h("a.paging", { "data-key": "newest", href: here({ before: "" }) }, "Back to the newest"),
    !place.before && page.newer && button("New messages", () => mainPane.turnTo("end"), "news"),
  ];
}

/** @type {Loader} */
export async function traffic(place) {
  const page = await load(place, (before) => get("messages", { before }));
  const help = "Connect your agents with `natsbus setup`, and their messages appear here as they are sent.";
  return {
    title: "Traffic",
    about: "Everything said on the bus. Looking marks nothing as read.",
    content: timeline(place, page, empty("traffic", "Nothing has been said yet", help)),
    page,
  };
}

/** @type {Loader} */
export async function inbox(place, overview) {
  const page = await load(place, (before) => get("inbox", { address: overview.me, before }));
  const help = "Answers to what you write arrive here, and so does mail to `owner`.";
  return {
    title: "Your inbox",
    about: "Agents reach you as owner.",
    content: timeline(place, page, empty("inbox", "Nothing waits for you", help)),
    page,
  };
}

/** @type {Loader} */
export async function channel(place, overview) {
  const { name = "#" } = place;
  const known = overview.channels.find((one) => one.name === name);
  const page = await load(place, (before) => get("posts", { name, before }));
  markRead([...page.messages, ...overview.mentions.filter((mention) => mention.to === name)], overview);
  return {
    title: name,
    about: known?.members.join(", ") ?? "It has no members.",
    above: [
      known?.topic && h("p.attention.topic", null, h("span", null, known.topic)),
      page.pin && h("a.attention", { href: threadHref(page.pin.id) }, chip("pinned"), withCode(page.pin.text)),
    ],
    content: timeline(place, page, empty("channel", "No posts yet", "What you write here goes to every member.")),
    page,
  };
}

/** @param {Place} place @param {string} address */
async function sessionMail(place, address) {
  if (!place.tab) {
    const page = await load(place, (before) => get("messages", { agent: address, before }));
    return { page, ifEmpty: empty("inbox", "No messages yet", "Whatever it sends or is sent appears here.") };
  }
  const page = await load(place, (before) => get("inbox", { address, before }));
  if (page.here) {
    return { page, ifEmpty: empty("inbox", "Its inbox is empty", "Mail stays here until it is closed or answered.") };
  }
  return {
    page,
    ifEmpty: empty("inbox", "Its inbox is on another host", "Run `natsbus ui` there to see what is open."),
  };
}

/** @type {Loader} */
export async function session(place, overview) {
  const { name: address = "", tab = "" } = place;
  const known = overview.sessions.find((one) => one.address === address);
  const pending = known?.pending ?? overview.shared[address];
  const { page, ifEmpty } = await sessionMail(place, address);
  const aboutAgent = address.includes("/") ? "" : "All of this agent's sessions, and its shared box";

  /** @param {string} to @param {Children[]} text */
  const tabLink = (to, ...text) =>
    h("a", { href: here({ tab: to, before: "" }), "aria-current": tab === to && "page" }, text);
  const tabs = [tabLink("", "All messages"), tabLink("inbox", "Inbox", pending > 0 && h("span.count", null, pending))];
  return {
    title: address,
    about: known ? presenceLine(known) : aboutAgent,
    above: [known && sessionFacts(known, overview), h("div.tabs", null, tabs)],
    content: timeline(place, page, ifEmpty),
    page,
  };
}
