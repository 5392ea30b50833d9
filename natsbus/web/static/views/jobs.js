// Jobs, with their progress and the end of one log.

import { get } from "../api.js";
import { h } from "../dom.js";
import { chip, counted, empty, icon, link, party, span, tone, withCode } from "../parts.js";
import { here, threadHref } from "../route.js";
import { cancelButton } from "../steering.js";

/** @import { JobRow, Overview } from "../types.d.ts" */
/** @import { Loader } from "./index.js" */

/** @param {JobRow} job @param {string} text @param {Overview} overview */
function logBox(job, text, overview) {
  const isHere = job.host === overview.host;
  const missing = isHere ? "Nothing is logged yet." : `The log is on ${job.host}: natsbus dispatch log ${job.id}`;
  return h("pre.log", { tabindex: 0, "aria-label": "The end of the log" }, h("code", null, text.trimEnd() || missing));
}

/** @param {JobRow} job @param {string | null} log Null unless the job's log is open. @param {Overview} overview */
function row(job, log, overview) {
  const { id } = job;
  const isOpen = log !== null;
  const toggle = { href: here({ log: isOpen ? "" : id }), "aria-expanded": String(isOpen) };
  return h(
    "article.row.job",
    { "data-key": id, "data-opens": threadHref(id), tabindex: -1 },
    h(
      "header",
      null,
      party(job.sender),
      icon("arrow", "to"),
      party(job.project),
      `on ${job.host}`,
      chip(job.status),
      job.step && job.step !== job.status && chip(job.step),
      h("time", null, `${span(overview.now - job.created)} ago`),
    ),
    h("p", null, withCode(job.summary)),
    job.note && h("p.note", null, withCode(job.note)),
    h(
      "footer",
      null,
      h("progress", { class: tone(job.status), max: 100, value: job.progress, "aria-label": "Progress" }),
      h("span.state", null, [`${job.progress}%`, job.model, job.branch, job.test].filter(Boolean).join(" · ")),
      h(
        "span.buttons",
        null,
        h("a.small", toggle, isOpen ? "Hide the log" : "Log"),
        link("Open", threadHref(id)),
        !job.ended && cancelButton({ id, text: job.summary }),
      ),
    ),
    isOpen && logBox(job, log, overview),
  );
}

/** @type {Loader} */
export async function jobs(place, overview) {
  const { jobs, older, log } = await get("jobs", { log: place.log });
  if (jobs.length === 0 && !older) {
    const help =
      "Let a project take them with `natsbus dispatch allow`. Its bugs and requests then go to a headless agent.";
    return { title: "Jobs", content: empty("jobs", "No jobs yet", help) };
  }
  return {
    title: "Jobs",
    about: `${older ? "The newest " : ""}${counted(jobs.length, "job")}`,
    content: [
      jobs.map((job) => row(job, job.id === place.log ? log : null, overview)),
      older && h("p.paging", null, "natsbus tasks --jobs lists the older ones."),
    ],
  };
}
