// The account of a period: what has landed, what has failed and why, and what it took.

import { get } from "../api.js";
import { h } from "../dom.js";
import { chip, command, counted, empty, icon, statusChip, tokenText, when, withCode } from "../parts.js";
import { here, href, taskHref } from "../route.js";
import { retryButton } from "../steering.js";

/** @import { Children } from "../dom.js" */
/** @import { Overview, ReportItem, ReportPage } from "../types.d.ts" */
/** @import { Loader } from "./index.js" */

const PERIODS = { "12h": "12 hours", "": "24 hours", "3d": "3 days", "7d": "7 days" };
const DAY_MS = 86_400_000;

/** It is empty for the hub. @param {string} address */
const hostOf = (address) => address.split("/")[0].split("@")[1] ?? "";

/** The first screen's line: what has happened since the report was last open in this browser. */
export async function newsLine() {
  const stored = localStorage.getItem("looked") ?? "";
  // The line is counted anew at each change, so it does not reach back for ever.
  const looked = Date.now() - Date.parse(stored) < 7 * DAY_MS ? stored : "";
  // The node refuses a time to come, which is what it gets after its clock has been set back.
  const news = await get("news", { since: looked }).catch(() => get("news", {}));
  const { landed, ready, done, failed, stalled } = news;
  const counts = Object.entries({ landed, ready, done, failed, stalled }).filter(([, count]) => count > 0);
  if (counts.length === 0) return null;
  const isLongAgo = Date.now() - Date.parse(looked) > DAY_MS;
  return h(
    "a.attention.digest",
    { href: href({ view: "report", since: isLongAgo ? looked : "" }) },
    icon("report"),
    looked ? `Since you looked, ${when(news.since)}:` : "In the last 24 hours:",
    counts.map(([word, count]) => chip(word, `${count} ${word}`)),
  );
}

/** @param {ReportItem} item */
function standing({ status, reason, resumes_at, progress }) {
  if (resumes_at) return chip(status, `limited until ${when(resumes_at)}`);
  return status === "in_progress" && progress && progress !== "read" ? chip(status, progress) : statusChip(status, reason);
}

/** @param {ReportItem} item @param {Children} [label] */
function row(item, label) {
  const opens = taskHref(item.task_id, item.delegator);
  const shared = item.shared_with.length > 0 && ", shared";
  return h(
    "article.item",
    { "data-key": `${item.delegator} ${item.task_id}`, "data-opens": opens, tabindex: -1 },
    h("a.what", { href: opens, title: item.description }, withCode(item.description)),
    label,
    item.status === "done" && item.verified === false && chip("not verified"),
    h("span.who", null, item.executor),
    h("span.size", null, item.changed.length > 0 && counted(item.changed.length, "file")),
    h("span.cost", null, item.tokens && [tokenText([item.tokens], [item.cost_usd]), shared]),
    item.cause && item.note && h("p.why", null, item.note),
  );
}

/** @param {string} tone @param {Children} title @param {Children} beside @param {Children} rows */
function section(tone, title, beside, rows) {
  return h("section.account", { class: tone }, h("header", null, h("h2", null, title), beside), rows);
}

/** @param {ReportItem[]} items */
function landedSections(items) {
  return [...Map.groupBy(items, (item) => item.merge).values()].map((group) => {
    const { branch, merge } = group[0];
    return section("good", ["Landed on ", h("code", null, branch)], merge && command(merge), group.map((one) => row(one)));
  });
}

/** @param {ReportItem[]} items @param {Overview} overview */
function failedSections(items, overview) {
  return [...Map.groupBy(items, (item) => `${item.status} ${item.cause}`).values()].map((group) => {
    const { status, cause } = group[0];
    const title = [status[0].toUpperCase(), status.slice(1), ": ", withCode(cause ?? "")];
    const ids = group.filter((one) => one.retry && hostOf(one.delegator) === hostOf(overview.me)).map((one) => one.task_id);
    return section("bad", title, ids.length > 1 && retryButton(ids, cause ?? ""), group.map((one) => row(one)));
  });
}

/** @param {ReportPage} page */
function totals({ counts, stalled, tokens }) {
  const numbers = { ...counts, stalled, open: counts.open - stalled };
  const models = Object.values(tokens);
  const given = Object.entries(numbers).filter(([, count]) => count > 0);
  const cost = tokenText(models, models.map((model) => model.cost_usd));
  return h(
    "p.totals",
    null,
    given.map(([word, count]) => chip(word, `${count} ${word}`)),
    models.length > 0 && h("b.cost", null, cost),
  );
}

/** @param {ReportPage} page */
function tokenSection({ tokens, uncounted }) {
  const rows = Object.entries(tokens).map(([model, used]) =>
    h(
      "tr",
      null,
      h("th", { scope: "row" }, model),
      [used.input, used.cached, used.output].map((count) => h("td", null, count.toLocaleString())),
      h("td", null, used.cost_usd !== null && `$${used.cost_usd.toFixed(2)}`),
    )
  );
  const head = h("tr", null, ["Model", "Input", "Cached", "Output", ""].map((name) => h("th", { scope: "col" }, name)));
  const unknown = uncounted > 0 && h("span.state", null, `Not known for ${counted(uncounted, "task")}`);
  const table = rows.length > 0 && h("table.tokens", null, h("tbody", null, head, rows));
  return (table || unknown) && section("plain", "Tokens", unknown, table);
}

/** @type {Loader} */
export async function report({ since = "" }, overview) {
  const page = await get("report", { since });
  localStorage.setItem("looked", new Date(page.now * 1000).toISOString());
  const { landed, ready, done, failed, open } = page;
  const count = Object.values(page.counts).reduce((sum, one) => sum + one);
  const unlisted = count - [landed, ready, done, failed, open].flat().length;
  const tabs = Object.entries(PERIODS).map(([period, name]) =>
    h("a", { href: here({ since: period }), "aria-current": period === since && "page" }, name)
  );
  const content = [
    totals(page),
    failedSections(failed, overview),
    landedSections(landed),
    ready.length > 0 && section("busy", "Ready to land", null, ready.map((one) => row(one))),
    open.length > 0 && section("warn", "Open", null, open.map((one) => row(one, standing(one)))),
    done.length > 0 && section("plain", "Done, with no commits", null, done.map((one) => row(one))),
    tokenSection(page),
    unlisted > 0 && h("p.paging", null, `${unlisted} earlier ones are not shown. natsbus report lists them all.`),
  ];
  return {
    title: "Report",
    about: `Since ${when(page.since)}`,
    above: h("div.tabs", null, tabs),
    content: count > 0 ? content : empty("report", "No tasks in this time", "Hand one over with `natsbus send`."),
  };
}
