// The side panel for a task: where it stands, what it comes after, and its history.

import { get } from "./api.js";
import { $, h, morph } from "./dom.js";
import { sidePane } from "./pane.js";
import { clock, day, facts, link, party, statusChip, tone, withCode, words } from "./parts.js";
import { taskHref, threadHref } from "./route.js";
import { cancelButton, finishButton, handOverButton } from "./steering.js";

/** @import { TaskName } from "./steering.js" */
/** @import { EarlierTask, Happening, TaskReport } from "./types.d.ts" */

const UNDER_WAY = ["sent", "in_progress", "asked", "stalled"];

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

/** @param {TaskReport} task @param {string} me */
function report(task, me) {
  const { message_id: id, waiter, task_id, text } = task;
  return h(
    "section.task",
    null,
    h("p.subject", null, withCode(text)),
    facts({
      Status: statusChip(task.status, task.reason),
      Delegator: party(waiter),
      Executor: id ? party(task.executor) : task.executor,
      Due: task.deadline && [day(task.deadline), " ", clock(task.deadline)],
      Note: task.note,
      "Comes after": task.after.length > 0 && task.after.map(earlier),
    }),
    h(
      "div.buttons",
      null,
      id && link("Thread", threadHref(id)),
      taskButtons({ id, waiter, task_id, text }, task.status, { me, local: task.local }),
    ),
    h("h3", null, "History"),
    h("ol.history", null, task.history.map(historyItem)),
  );
}

/** Fetch a task, and give the function that draws it. @param {string} id @param {string} waiter @param {string} me */
export async function loadTask(id, waiter, me) {
  const task = await get("task", { id, waiter });
  return () => {
    morph($("panel-heading"), [h("h2", null, "Task"), h("p", null, h("code", null, task.task_id))]);
    sidePane.show(`task ${task.task_id}`, report(task, me));
  };
}
