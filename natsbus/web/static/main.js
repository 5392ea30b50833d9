// Keeps the page current: ask the node to answer at the next change, then fetch what is on screen again.

import { enter, Fault, get, refusal } from "./api.js";
import { $, h, morph } from "./dom.js";
import { clearOutages } from "./feedback.js";
import { fillSearch, listen } from "./input.js";
import { mainPane, sidePane } from "./pane.js";
import { empty, withCode } from "./parts.js";
import { awaitMessage, hideReplying } from "./reply.js";
import { here, mainPlace, route } from "./route.js";
import { drawSidebar } from "./sidebar.js";
import { guardFinalButtons } from "./steady.js";
import { loadTask } from "./task.js";
import { loadThread } from "./thread.js";
import { loadView } from "./views/index.js";
import { needCount } from "./views/needs.js";
import { offerWriting } from "./write.js";

/** @import { Place } from "./route.js" */
/** @import { Overview } from "./types.d.ts" */
/** @import { View } from "./views/index.js" */

const PAUSE_MS = 250;
const RETRY_MS = 1000;
const HIDDEN_MS = 30_000;

/** @type {Overview | undefined} */
let overview;
let title = "natsbus";
/** Counts the drawings that were begun. Of several that overlap, only the last one draws. */
let drawings = 0;

/** @param {Place} place @param {Overview} overview @returns {Promise<View>} */
async function loadMain(place, overview) {
  try {
    return await loadView(place, overview);
  } catch (error) {
    const content = empty("alert", "That cannot be shown", refusal(error));
    return { title: place.view === "search" ? "Search" : "natsbus", content };
  }
}

/** Gives the function that draws the side panel, if one is open. @param {Place} place @param {Overview} overview */
async function loadPanel({ thread, skip, task, waiter = "" }, overview) {
  try {
    if (thread) return await loadThread(thread, Number(skip ?? 0), overview);
    if (task) return await loadTask(task, waiter, overview);
    return null;
  } catch (error) {
    const content = empty("search", "That cannot be shown", refusal(error));
    return () => {
      morph($("panel-heading"), h("h2", null, thread ? "Thread" : "Task"));
      hideReplying();
      sidePane.show("missing", content);
    };
  }
}

/** @param {Overview} overview */
function drawTitle(overview) {
  const count = needCount(overview);
  document.title = `${count > 0 ? `(${count}) ` : ""}${title} · natsbus`;
}

/** @param {View} view @param {Place} place */
function drawMain(view, place) {
  title = view.title;
  $("filters").hidden = place.view !== "search";
  morph($("heading"), [h("h1", null, view.title), view.about && h("p", null, view.about)]);
  morph($("above"), view.above);
  mainPane.show(mainPlace(place), view.content, view.page);
}

/**
 * Move the forms and the focus to where the address says. This never waits for the node,
 * whose answer may come when the owner is in the middle of a sentence.
 */
function followAddress() {
  const place = route();
  const hasPanel = Boolean(place.thread || place.task);
  const opens = hasPanel && $("panel").hidden;
  const closes = !hasPanel && $("panel").contains(document.activeElement);
  const opener = $("content").querySelector("article:focus-within, article[aria-current]");
  $("panel").hidden = !hasPanel;
  offerWriting(place);
  awaitMessage(place.thread);
  if (opens) $("thread").focus();
  if (closes) (opener instanceof HTMLElement ? opener : $("content")).focus();
  if (hasPanel) return;
  morph($("panel-heading"), null);
  sidePane.show("", null);
}

/** @param {Overview} overview */
async function draw(overview) {
  const turn = ++drawings;
  const place = route();
  const [view, drawPanel] = await Promise.all([loadMain(place, overview), loadPanel(place, overview)]);
  if (turn !== drawings) return;

  $("locked").hidden = true;
  $("offline").hidden = true;
  $("app").hidden = false;
  followAddress();
  drawSidebar(overview);
  drawMain(view, place);
  drawTitle(overview);
  drawPanel?.();
}

/** @param {unknown} error */
function reportOutage(error) {
  const fault = Fault.from(error);
  $("locked").hidden = !fault.locked;
  $("app").hidden = fault.locked;
  $("offline").hidden = false;
  morph($("offline"), [h("b", null, "Disconnected. "), withCode(fault.message), " This page reconnects by itself."]);

  // The messages of the place that the owner has left must not stand above the form of the new one.
  const place = route();
  if (!overview || mainPlace(place) === mainPane.place) return;
  const content = empty("alert", "Not loaded yet", "It appears when the node is back.");
  drawSidebar(overview);
  drawMain({ title: place.name ?? "natsbus", content }, place);
}

/** @param {number} ms */
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Wait until the tab is shown, or for the time after which a hidden one looks again. */
function whileHidden() {
  return new Promise((resolve) => {
    document.onvisibilitychange = resolve;
    setTimeout(resolve, HIDDEN_MS);
  });
}

/** Wait for the next change and draw it. Gives the version that is then on screen. @param {string} seen */
async function catchUp(seen) {
  // A hidden tab only keeps its title current. It holds no connection, since a browser allows six to one host.
  if (document.hidden && overview) {
    drawTitle(await get("overview", {}));
    await whileHidden();
    return "";
  }
  const { version } = await get("changes", { seen });
  const began = performance.now();
  overview = await get("overview", {});
  await draw(overview);
  if (!seen) clearOutages();
  // The node has other work too, so it gets at least as long a rest as this took.
  await sleep(Math.max(PAUSE_MS, performance.now() - began));
  return version;
}

async function follow() {
  let seen = "";
  while (true) {
    try {
      seen = await catchUp(seen);
    } catch (error) {
      // A mistake in these scripts is logged, and must not stop the page for good.
      if (error instanceof Fault) reportOutage(error);
      else reportError(error);
      seen = "";
      await sleep(RETRY_MS);
    }
  }
}

function redraw() {
  if (!overview) return;
  followAddress();
  draw(overview).catch(reportOutage);
}

/** Take in a new address, which may be a link from `natsbus ui`. */
async function arrive() {
  const { code } = route();
  if (code) {
    history.replaceState(null, "", here({ code: "" }));
    await enter(code).catch((error) => morph($("locked-why"), Fault.from(error).message));
  }
  fillSearch();
  document.body.classList.remove("menu");
}

listen();
guardFinalButtons();
addEventListener("redraw", redraw);
addEventListener("hashchange", () => arrive().then(redraw));
await arrive();
follow();
