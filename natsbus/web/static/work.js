// What was done for a task: its steps with their output, and its diff, which is fetched file by file.

import { Fault, get, refusal } from "./api.js";
import { button, h, redraw, rendered } from "./dom.js";
import { clock, command, counted, icon, withCode } from "./parts.js";

/** @import { Children } from "./dom.js" */
/** @import { ChangedFile, Diff, FileDiff, TaskReport, TaskStep } from "./types.d.ts" */

/** A diff of up to so many files and lines is open from the start. */
const SMALL = { files: 5, lines: 300 };
const TONES = { running: "busy", passed: "good", failed: "bad" };
/** @type {Record<string, string | undefined>} */
const SIGNS = { "+": "added", "-": "removed", "@": "head" };

/** Names the task and the commit that the rest is about. */
let shown = "";
/** The parts that the owner has opened or folded. @type {Map<string, boolean>} */
const toggled = new Map();
/** Commits do not change, so each is fetched once. @type {Diff | undefined} */
let diff;
/** @type {Map<number, FileDiff>} */
let fetched = new Map();

/** Another host's log, as of when it was opened. Asking for it changes the bus, which would ask again. */
let farLog = { of: "", text: "" };

/** The head of a part that opens and folds. @param {string} key @param {boolean} isOpen @param {Children} label */
function fold(key, isOpen, label) {
  const head = button([icon("fold"), label], () => {
    toggled.set(key, !isOpen);
    farLog.of = "";
    redraw();
  }, "fold");
  head.dataset.key = key;
  head.ariaExpanded = String(isOpen);
  return head;
}

/** @param {TaskReport} task @param {string} host This one. */
async function jobLog({ job_id: id, host: there, status, steps }, host) {
  const of = `${id} ${status} ${steps.length}`;
  if (farLog.of === of) return farLog.text;
  const text = await get("log", { id }).then((log) => log.text, (error) => Fault.from(error).message);
  if (there !== host) farLog = { of, text };
  return text;
}

/** @param {TaskReport} task @param {TaskStep} step @param {number} index @param {string} host */
async function stepItem(task, step, index, host) {
  const key = `step ${index}`;
  const isOpen = toggled.get(key) ?? (step.state !== "passed" && index === task.steps.length - 1);
  const hasLog = isOpen && step.name === "work" && task.job_id;
  const log = hasLog ? await jobLog(task, host) : "";
  const output = (log || step.output).trimEnd() || (step.state === "running" ? "No output yet." : "No output.");
  return h(
    "li",
    { class: TONES[step.state], "data-key": key },
    fold(key, isOpen, [h("b", null, step.name), h("span.chip", null, step.state), step.at && clock(step.at, "medium")]),
    isOpen && h("pre.log", { tabindex: 0 }, h("code", null, output)),
  );
}

/** @param {FileDiff} file */
function lines({ lines, left_out }) {
  const rows = lines.map(({ sign, number, html }) =>
    h("tr", { class: SIGNS[sign] }, h("td", { "data-number": number || "", "data-sign": sign }), h("td", null, rendered(html)))
  );
  return [
    h("table.lines", null, h("tbody", null, rows)),
    left_out > 0 && h("p.paging", null, `${counted(left_out, "more line")}. The command above shows them.`),
  ];
}

/** @param {TaskReport} task @param {ChangedFile} file @param {number} number @param {boolean} isSmall */
async function fileItem(task, file, number, isSmall) {
  const key = `file ${number}`;
  const isOpen = toggled.get(key) ?? isSmall;
  const files = fetched; // The owner may turn to another task meanwhile.
  if (isOpen && !files.has(number)) {
    files.set(number, await get("file_diff", { id: task.task_id, waiter: task.waiter, number }));
  }
  const content = isOpen && files.get(number);
  const size = file.binary
    ? h("span.state", null, "binary or very large")
    : [h("span.state.good", null, `+${file.added}`), h("span.state.bad", null, `−${file.removed}`)];
  const name = h("span.path", null, file.renamed_from && `${file.renamed_from} → `, file.path);
  return h("li", { "data-key": key }, fold(key, isOpen, [name, size]), content && lines(content));
}

/** @param {TaskReport} task */
async function changes(task) {
  const own = shown;
  const found = diff ?? await get("diff", { id: task.task_id, waiter: task.waiter });
  if (own !== shown) return null;
  diff = found;
  const { files, count } = found;
  const lineCount = files.reduce((sum, file) => sum + file.added + file.removed, 0);
  const isSmall = count <= SMALL.files && lineCount <= SMALL.lines;
  return [
    h("ol.folds.diff", null, await Promise.all(files.map((file, number) => fileItem(task, file, number, isSmall)))),
    count > files.length && h("p.paging", null, `${counted(count - files.length, "more file")}.`),
  ];
}

/** Fetch what is open of a task's steps and diff, and draw them. @param {TaskReport} task @param {string} host */
export async function loadWork(task, host) {
  const { account } = task;
  const name = `${task.waiter} ${task.task_id} ${account.base} ${account.commit}`;
  if (name !== shown) {
    shown = name;
    toggled.clear();
    diff = undefined;
    fetched = new Map();
  }
  const [steps, files] = await Promise.all([
    Promise.all(task.steps.map((step, index) => stepItem(task, step, index, host))),
    account.diff && changes(task).catch((error) => h("p.state", null, withCode(refusal(error)))),
  ]);
  return [
    steps.length > 0 && [h("h3", null, "Steps"), h("ol.folds.steps", null, steps)],
    account.diff && [h("h3", null, "Changes"), command(account.diff), files],
  ];
}
