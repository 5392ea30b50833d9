// The first screen: what needs the owner, each with what can be done about it, and then what every session is doing.

import { button, h } from "../dom.js";
import { card } from "../messages.js";
import { command, counted, empty, icon, link, secondsSince, span, withCode } from "../parts.js";
import { beginAnswer } from "../reply.js";
import { addressHref, href, taskHref, threadHref } from "../route.js";
import {
  cancelButton,
  choiceButtons,
  closeButton,
  finishButton,
  handOverButton,
  releaseButton,
  retryButton,
} from "../steering.js";
import { newsLine } from "./report.js";
import { sessionRow } from "./sessions.js";

/** @import { Need, Overview } from "../types.d.ts" */
/** @import { Loader } from "./index.js" */

/** The name and the colour of each kind. @type {Record<Need["kind"], [string, string]>} */
const KINDS = {
  damage: ["damaged", "bad"],
  full: ["disk", "bad"],
  question: ["question", "person"],
  blocked: ["blocked", "warn"],
  urgent: ["urgent", "bad"],
  task: ["task", "busy"],
  circle: ["circle", "loop"],
  stall: ["stalled", "warn"],
  failure: ["failed", "bad"],
};

/** What a delegator already knows of is listed, but does not count. @param {Overview} overview */
export function needCount({ attention, mentions }) {
  const attended = attention.items.filter((need) => need.attended);
  return attention.count - attended.length + mentions.length;
}

/** Where a click on it leads. @param {Need} need */
function target({ kind, message_id, task_id, delegator, session }) {
  if (kind === "circle") return href({ view: "waits" });
  if (kind === "stall" || kind === "failure") return message_id ? taskHref(message_id) : taskHref(task_id ?? "", delegator ?? "");
  if (message_id) return threadHref(message_id);
  return session && addressHref(session);
}

/** @param {Need} need @param {Overview} overview */
function buttons(need, overview) {
  const id = need.message_id ?? "";
  const session = need.session ?? "";
  const isOwn = need.delegator === overview.me;
  const task = { id, waiter: need.delegator ?? "", task_id: need.task_id ?? "", text: need.text };
  const isFailure = need.kind === "failure";
  const message = {
    id,
    from: session,
    to: need.delegator ?? overview.me,
    type: isFailure ? "result" : need.kind,
    delegation: need.kind === "task",
    mine: !isFailure || isOwn,
    unread: !need.attended,
    line: need.text,
  };
  const makers = {
    answer: () => button("Answer", () => beginAnswer(id)),
    hand_over: () => handOverButton(task),
    cancel: () => cancelButton(task),
    finish: () => !isOwn && finishButton(task),
    release: () => releaseButton(session, need.reserved_in),
    close: () => closeButton(message),
  };
  const offersRetry = isFailure && need.host === overview.host && need.actions.includes("close");
  return [offersRetry && retryButton([id], need.text), need.actions.map((action) => makers[action]())];
}

/** What the title and the buttons leave unsaid. @param {Need} need @param {Overview} overview */
function hint(need, overview) {
  const isElsewhere = need.host !== overview.host;
  const terminal = `Answer it in its terminal${isElsewhere ? ` on ${need.host}` : ""}`;
  if (need.kind === "blocked") return need.attach ? [`${terminal}: `, command(need.attach)] : `${terminal}.`;
  if (need.kind === "circle") return `The newest of these waits is that of ${need.delegator}, shown here.`;
  const executor = need.kind === "stall" && need.session && `It is with ${need.session}. `;
  return [executor, isElsewhere && need.delegator && `The page on ${need.host} can do more about it.`];
}

/** The node ends a text that it has cut with "…", and the rest may change what a choice means. @param {Need} need */
function choices({ message_id, text, choices }) {
  const id = message_id ?? "";
  if (text.endsWith("…")) return link("Read all of it to choose", threadHref(id));
  return choiceButtons(id, choices);
}

/** @param {Need} need @param {Overview} overview */
function row(need, overview) {
  const [name, tone] = KINDS[need.kind];
  const opens = target(need);
  return h(
    "article.need",
    { "data-key": need.id, "data-opens": opens, tabindex: -1, class: tone },
    h(
      "header",
      null,
      h("span.chip", null, name),
      h("b", null, need.title),
      need.since && h("time", { datetime: need.since }, span(secondsSince(need.since))),
    ),
    need.text && h("p", null, withCode(need.text)),
    h(
      "footer",
      null,
      need.choices.length > 0 && h("span.choices", null, choices(need)),
      h("span.hint", null, hint(need, overview)),
      h("span.buttons", null, opens && link("Open", opens), buttons(need, overview)),
    ),
  );
}

/** @param {string} title @param {HTMLElement[]} rows */
const section = (title, rows) => rows.length > 0 && [h("h2.group", { "data-key": title }, title), rows];

/** @type {Loader} */
export async function needs(_, overview) {
  const { attention, mentions, sessions } = overview;
  const title = "Needs you";
  const count = needCount(overview);
  const news = await newsLine();
  if (count === 0 && sessions.length === 0 && !news) {
    const help =
      "Connect your agents with `natsbus setup`, and they appear here. To see a busy team, run `natsbus demo --ui`.";
    return { title, content: empty("needs", "Nothing needs you", help) };
  }
  const pressing = attention.items.filter((need) => !need.attended);
  const attended = attention.items.filter((need) => need.attended);
  const unlisted = attention.count - attention.items.length;
  return {
    title,
    about: `${counted(sessions.length, "session")} · ${counted(overview.waits.count, "open wait")}`,
    above: [
      news,
      overview.warnings.map((warning) => h("p.attention", null, icon("alert"), h("span", null, withCode(warning)))),
    ],
    content: [
      count === 0 && h("p.calm", null, icon("check"), "Nothing needs you."),
      pressing.map((need) => row(need, overview)),
      unlisted > 0 && h("p.paging", null, `${unlisted} more are not shown.`),
      section("For you in channels", mentions.map((post) => card(post))),
      section("Known to their delegators", attended.map((need) => row(need, overview))),
      section("Sessions", sessions.map((session) => sessionRow(session, overview))),
    ],
  };
}
