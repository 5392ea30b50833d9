// Jobs, with their progress.

import { get } from "../api.js";
import { h } from "../dom.js";
import { chip, counted, empty, icon, link, party, span, tone, withCode } from "../parts.js";
import { taskHref } from "../route.js";
import { cancelButton } from "../steering.js";

/** @import { JobRow, Overview } from "../types.d.ts" */
/** @import { Loader } from "./index.js" */

/** @param {JobRow} job @param {Overview} overview */
function row(job, overview) {
  const { id } = job;
  return h(
    "article.row.job",
    { "data-key": id, "data-opens": taskHref(id), tabindex: -1 },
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
        link("Open", taskHref(id)),
        !job.ended && cancelButton({ id, text: job.summary }),
      ),
    ),
  );
}

/** @type {Loader} */
export async function jobs(_, overview) {
  const { jobs, older } = await get("jobs", {});
  if (jobs.length === 0 && !older) {
    const help =
      "Let a project take them with `natsbus dispatch allow`. Its bugs and requests then go to a headless agent.";
    return { title: "Jobs", content: empty("jobs", "No jobs yet", help) };
  }
  return {
    title: "Jobs",
    about: `${older ? "The newest " : ""}${counted(jobs.length, "job")}`,
    content: [
      jobs.map((job) => row(job, overview)),
      older && h("p.paging", null, "natsbus tasks --jobs lists the older ones."),
    ],
  };
}
