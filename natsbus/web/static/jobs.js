// Jobs, with their progress and the end of one log.

import { get } from "./api.js";
import { h } from "./dom.js";
import { button, chip, counted, empty, icon, party, span, tone } from "./parts.js";
import { here, threadHref } from "./route.js";

function log(job, text, overview) {
  const missing =
    job.host === overview.host ? "Nothing is logged yet." : `The log is on ${job.host}: natsbus dispatch log ${job.id}`;
  return h("pre.log", { tabindex: 0, "aria-label": "The end of the log" }, h("code", null, text.trimEnd() || missing));
}

function row(job, output, overview) {
  const { id } = job;
  const open = output !== undefined;
  return h(
    "article.row.job",
    { "data-key": id, "data-opens": id, tabindex: -1 },
    h(
      "header",
      null,
      party(job.sender),
      icon("arrow", "to"),
      party(job.project),
      `on ${job.host}`,
      chip(job.status),
      h("time", null, `${span(overview.now - job.created)} ago`),
    ),
    h("p", null, job.summary),
    job.note && h("p.note", null, job.note),
    h(
      "footer",
      null,
      h("progress", { class: tone(job.status), max: 100, value: job.progress, "aria-label": "Progress" }),
      h("span.state", null, [`${job.progress}%`, job.model, job.test].filter(Boolean).join(" · ")),
      h(
        "span.buttons",
        null,
        h(
          "a.small",
          { href: here({ log: open ? null : id }), "aria-expanded": String(open) },
          open ? "Hide the log" : "Log",
        ),
        h("a.small", { href: threadHref(id) }, "Open"),
        !job.ended && job.host === overview.host && button("cancel", "Cancel", { id }),
      ),
    ),
    open && log(job, output, overview),
  );
}

export async function jobs(place, overview) {
  const found = await get("jobs", { log: place.log });
  return {
    title: "Jobs",
    about: found.count ? counted(found.count, "job") : "",
    content:
      found.count === 0
        ? empty(
            "jobs",
            "No jobs yet",
            "Let a project take them with `natsbus dispatch allow`, then run `natsbus dispatch start`. A bug or request sent to it goes to a headless agent.",
          )
        : [
            found.jobs.map((job) => row(job, job.id === place.log ? found.log : undefined, overview)),
            found.count > found.jobs.length && h("p.paging", null, "natsbus tasks lists the older ones."),
          ],
  };
}
