// What each session is, where it works, and what it is doing.

import { h } from "../dom.js";
import { avatar, chip, command, facts, icon, party, presenceOf, secondsSince, span, when, withCode } from "../parts.js";
import { addressHref, taskHref } from "../route.js";

/** @import { Overview, SessionView } from "../types.d.ts" */

/** @param {SessionView} session */
export function presenceLine(session) {
  const presence = presenceOf(session);
  const seen = presence !== "online" && session.last_seen && `seen ${span(secondsSince(session.last_seen))} ago`;
  const wake = session.listening ? `woken by ${session.woken_by}` : "nothing would wake it";
  const parts = [
    presence === "unreachable" ? "its host is out of reach" : presence,
    seen,
    presence !== "unreachable" && wake,
    session.waiting_agent && `waits for an answer from ${session.waiting_agent}`,
  ];
  return parts.filter(Boolean).join(" · ");
}

/** Only a client with hooks reports an activity. For any other its presence stands in. @param {SessionView} session */
function activity(session) {
  const presence = presenceOf(session);
  const isThere = presence === "online" || presence === "idle";
  return chip(isThere && session.activity ? session.activity : presence);
}

/** What keeps it from working, if anything does. @param {SessionView} session */
function hindrance({ activity, resumes_at, attach }) {
  if (activity === "limited") return resumes_at ? `Limited until ${when(resumes_at)}` : "Limited, with no known reset";
  return attach && ["It may stand at a first-run dialog: ", command(attach)];
}

/** @param {SessionView} session @param {Overview} overview */
function task({ task }, overview) {
  if (!task) return null;
  const edge = overview.waits.edges.find((one) => one.task_id === task);
  return h("a.doing", { href: taskHref(edge?.message_id || task), title: edge?.text }, withCode(edge?.text ?? task));
}

/** A folder's last two names tell it from the others. @param {string} path */
function folder(path) {
  const names = path.split("/");
  return h("span.folder", { title: path }, names.length > 3 ? `…/${names.slice(-2).join("/")}` : path);
}

/** @param {SessionView} session @param {Overview} overview */
export function sessionFacts(session, overview) {
  return facts({
    Activity: activity(session),
    Note: hindrance(session),
    Client: session.client,
    Folder: session.folder && h("span.folder", null, session.folder),
    Branch: session.branch,
    Task: task(session, overview),
  });
}

/** @param {SessionView} session @param {Overview} overview */
export function sessionRow(session, overview) {
  const { address, branch } = session;
  return h(
    "article.session",
    { "data-key": address, "data-opens": addressHref(address), tabindex: -1, title: presenceLine(session) },
    h("span.who", null, avatar(address, presenceOf(session)), party(address)),
    h("span.activity", null, activity(session)),
    h("span.client", null, session.client),
    h(
      "span.where",
      null,
      session.folder && folder(session.folder),
      branch && h("span.branch", { title: branch }, icon("branch"), h("span", null, branch)),
    ),
    h("span.what", null, task(session, overview)),
    hindrance(session) && h("span.hindrance", null, hindrance(session)),
  );
}
