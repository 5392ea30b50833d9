// The places to go, and the state of each session and host.

import { $, h, morph } from "./dom.js";
import { avatar, icon, name, presenceOf, secondsSince, span, when } from "./parts.js";
import { addressHref, href, route } from "./route.js";
import { needCount } from "./views/needs.js";

/** @import { Children } from "./dom.js" */
/** @import { Icon } from "./parts.js" */
/** @import { ChannelView, HostView, Overview, SessionView } from "./types.d.ts" */

/** @param {string} to @param {Children[]} children */
function item(to, ...children) {
  const { view, name } = route();
  return h("a.place", { href: to, "data-key": to, "aria-current": to === href({ view, name }) && "page" }, children);
}

/** @param {number} number @param {string} what @param {string} [style] */
function count(number, what, style) {
  return number > 0 && h("span.count", { class: style, title: `${number} ${what}` }, number);
}

/** @param {Icon} view @param {string} title @param {Children} [badge] */
const place = (view, title, badge) => item(href({ view }), icon(view), h("span.title", null, title), badge);

/** @param {ChannelView} channel @param {Overview} overview */
function channelItem({ name }, overview) {
  const mentions = overview.mentions.filter((mention) => mention.to === name);
  const badge = count(mentions.length, "for you", "strong");
  return item(addressHref(name), icon("channel"), h("span.title", null, name.slice(1)), badge);
}

/** @param {SessionView} session */
function sessionItem(session) {
  const { address } = session;
  const presence = presenceOf(session);
  const wakes = session.listening && presence !== "unreachable";
  const title = [name(address), h("span.unseen", null, `, ${presence}`)];
  return item(
    addressHref(address),
    avatar(address, presence),
    h("span.title", { class: presence, title: `${address}: ${presence}` }, title),
    count(session.pending, "pending"),
    h("span.wake", { class: wakes && "on" }, wakes ? icon("bell", "can be woken") : icon("silent", "cannot be woken")),
  );
}

/** @param {HostView} host @param {Overview} overview */
function linkState(host, overview) {
  if (host.name === overview.host) return "this host";
  if (host.reachable) return "linked";
  return host.last_seen ? `down, seen ${span(secondsSince(host.last_seen))} ago` : "down, never seen";
}

/** @param {HostView} host @param {Overview} overview */
function hostItem(host, overview) {
  return h(
    "p.host",
    { "data-key": host.name, title: host.note },
    h("i.presence", { class: host.reachable ? "online" : "down" }),
    h("b", null, host.name),
    h("span.title", null, linkState(host, overview)),
    host.queued > 0 && h("span.chip.warn", null, `${host.queued} queued`),
  );
}

/** A link that is down stands above every view, since all that comes from that host is out of date. @param {HostView} host */
function outage({ name, last_seen }) {
  const lack = last_seen ? `from ${when(last_seen)} on` : "altogether";
  return h("p", { "data-key": name }, h("b", null, `${name} is out of reach.`), ` Its part is missing ${lack}.`);
}

/** What the fields for an address suggest. @param {Overview} overview */
function suggestions({ sessions, channels }) {
  const boxes = sessions.flatMap(({ address }) => [address, address.split("/")[0]]);
  const addresses = new Set([...boxes, ...channels.map((channel) => channel.name)]);
  return [...addresses].map((value) => h("option", { value }));
}

/** @param {Overview} overview */
export function drawSidebar(overview) {
  const { sessions, channels } = overview;
  const shared = Object.entries(overview.shared);
  morph($("places"), [
    place("needs", "Needs you", count(needCount(overview), "need you", "strong")),
    place("report", "Report"),
    place("traffic", "Traffic"),
    place("inbox", "Your inbox", count(overview.inbox, "open")),
    place("waits", "Waits", count(overview.waits.count, "open")),
    place("jobs", "Jobs", count(overview.jobs, "running") || count(overview.queued_jobs, "queued")),
    place("files", "Reserved files"),
    channels.length > 0 && h("h2", null, "Channels"),
    channels.map((channel) => channelItem(channel, overview)),
    h("h2", null, "Sessions"),
    sessions.map(sessionItem),
    sessions.length === 0 && h("p.hint", null, "None yet. An agent appears here when it first uses the bus."),
    overview.more_sessions > 0 && h("p.hint", null, `and ${overview.more_sessions} more`),
    shared.length > 0 && h("h2", null, "Shared boxes"),
    shared.map(([box, pending]) =>
      item(addressHref(box), icon("inbox"), h("span.title", null, box), count(pending, "pending"))
    ),
  ]);
  morph($("hosts"), [h("h2", null, "Hosts"), overview.hosts.map((host) => hostItem(host, overview))]);
  morph($("outages"), overview.hosts.filter((host) => !host.reachable).map(outage));
  // A suggestion must not turn into another while the owner is picking one.
  if (document.activeElement?.matches("[list]")) return;
  morph($("addresses"), suggestions(overview));
  morph($("models"), overview.models.map((value) => h("option", { value })));
}
