// The side panel for a task: where it stands, what it comes after, what was done for it, and its history.

import { get } from "./api.js";
import { $, h, morph } from "./dom.js";
import { sidePane } from "./pane.js";
import { chip, clock, command, day, facts, link, party, statusChip, tone, when, withCode, words } from "./parts.js";
import { taskHref, threadHref } from "./route.js";
import { cancelButton, finishButton, handOverButton, landButton, retryButton, sendBackButton } from "./steering.js";
import { loadWork } from "./work.js";

/** @import { Children } from "./dom.js" */
/** @import { TaskName } from "./steering.js" */
/** @import { EarlierTask, Happening, Overview, TaskReport } from "./types.d.ts" */

const UNDER_WAY = ["sent", "in_progress", "asked", "stalled"];
const HAS_RESULT = ["done", "failed"];

/**
 * What the owner can do about a task with this status.
 * @param {TaskName & { waiter: string }} task
 * @param {string} status
 * @param {{ me: string, local: boolean }} delegator Whether the wait is on this host, and who the owner is.
 */
export function taskButtons(task, status, { me, local }) {
  const isUnderWay = UNDER_WAY.includes(status);
  return [
    isUnderWay && local && task.id && handOverButton(task),
    isUnderWay && task.waiter !== me && finishButton(task),
    (isUnderWay || status === "held") && cancelButton(task),
  ];
}

/** @param {EarlierTask} task */
function earlier({ task_id, waiter, status, text }) {
  return h("a.earlier", { href: taskHref(task_id, waiter) }, statusChip(status, null), " ", withCode(text));
}

/** @param {Happening} happening */
function historyItem({ at, what, who, text, message_id }) {
  const date = day(at);
  return h(
    "li",
    { class: tone(what) },
    h(
      "header",
      null,
      h("b", null, words(what)),
      who,
      h("span.when", null, date !== "Today" && `${date} `, clock(at, "medium")),
    ),
    text && h(message_id ? "a" : "p", { href: message_id && threadHref(message_id) }, withCode(text)),
  );
}

/** @param {TaskReport} task */
function tokens({ tokens, account }) {
  const lines = Object.entries(tokens).map(([model, { input, cached, output, cost_usd }]) => {
    const counts = Object.entries({ in: input, cached, out: output }).map(([name, n]) => `${n.toLocaleString()} ${name}`);
    return h("p", null, `${model}: ${counts.join(", ")}`, cost_usd !== null && ` · $${cost_usd.toFixed(2)}`);
  });
  const others = account.shared_with.join(", ");
  return lines.length > 0 && [lines, others && h("p.state", null, `Its share of what it took together with ${others}`)];
}

/** @param {TaskReport} task @param {Children} work @param {string} me */
function report(task, work, me) {
  const { message_id: id, waiter, task_id, text, account, group } = task;
  return h(
    "section.task",
    null,
    h("p.subject", null, withCode(text)),
    facts({
      Status: [
        group === "landed" ? chip(group) : statusChip(task.status, task.reason),
        account.resumes_at && ` until ${when(account.resumes_at)}`,
      ],
      Delegator: party(waiter),
      Executor: id ? party(account.executor) : account.executor,
      Due: task.deadline && [day(task.deadline), " ", clock(task.deadline)],
      Note: task.note && withCode(task.note),
      Branch: account.branch && h("code", null, account.branch),
      Merge: group === "landed" && account.merge && command(account.merge),
      Tokens: tokens(task),
      "Comes after": task.after.length > 0 && task.after.map(earlier),
    }),
    h(
      "div.buttons",
      null,
      id && link("Thread", threadHref(id)),
      taskButtons({ id, waiter, task_id, text }, task.status, { me, local: task.local }),
      group === "ready" && landButton({ id, text }),
      task.local && id && HAS_RESULT.includes(task.status) && sendBackButton({ id, text }),
      task.local && account.retry && retryButton([id || task_id], text),
    ),
    !task.local && group === "failed" && h("p.state", null, "It can be retried or sent back on its delegator's host."),
    work,
    h("h3", null, "History"),
    h("ol.history", null, task.history.map(historyItem)),
  );
}

/**
 * Fetch a task, and give the function that draws it.
 * @param {string} id
 * @param {string} waiter
 * @param {Overview} overview
 */
export async function loadTask(id, waiter, { me, host }) {
  const task = await get("task", { id, waiter });
  const work = await loadWork(task, host);
  return () => {
    morph($("panel-heading"), [h("h2", null, "Task"), h("p", null, h("code", null, task.task_id))]);
    sidePane.show(`task ${task.task_id}`, report(task, work, me));
  };
}
