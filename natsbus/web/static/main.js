// Keeps the page current: ask the node to answer at the next change, then fetch what is on screen again.

import { enter, get } from "./api.js";
import { $, h, morph, show, toast } from "./dom.js";
import { empty, icon, withCode } from "./parts.js";
import { here, href, route, threadHref } from "./route.js";
import { drawSidebar } from "./sidebar.js";
import { STEERING, startComposers } from "./steering.js";
import { loadThread } from "./thread.js";
import { VIEWS } from "./views.js";

const PAUSE_MS = 250;
const RETRY_MS = 1000;
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

let latest = 0;
let overview;

async function loadView(place) {
  try {
    return await (VIEWS.get(place.view) ?? VIEWS.get("traffic"))(place, overview);
  } catch (fault) {
    if (fault.offline || fault.locked) throw fault;
    return {
      title: place.view === "search" ? "Search" : "natsbus",
      content: empty("alert", "That cannot be shown", fault.message),
    };
  }
}

function drawView(view, place) {
  const { to, type, text } = $("write").elements;
  const key = href({ ...place, thread: null, earlier: null, log: null });
  if ($("content").dataset.place !== key && view.to !== undefined && !text.value) to.value = view.to;
  type.hidden = to.value.startsWith("#");
  $("write").hidden = view.to === undefined;
  $("filters").hidden = place.view !== "search";
  document.title = `${overview.inbox ? `(${overview.inbox}) ` : ""}${view.title} · natsbus`;
  morph($("heading"), [h("h1", null, view.title), view.about && h("p", null, view.about)]);
  morph($("above"), view.above);
  show($("content"), key, view.content, view.timeline);
}

/** False if the node could not be asked. Of refreshes that overlap, only the last one draws. */
async function refresh({ moved = false } = {}) {
  try {
    if (!moved || !overview) overview = await get("overview");
    const turn = ++latest;
    const place = route();
    const [view, drawThread] = await Promise.all([loadView(place), place.thread && loadThread(place, overview)]);
    if (turn !== latest) return true;
    const opens = $("panel").hidden && drawThread;
    const closes = !drawThread && $("panel").contains(document.activeElement);
    $("locked").hidden = $("offline").hidden = true;
    $("app").hidden = false;
    $("panel").hidden = !drawThread;
    drawSidebar(overview);
    const opener = $("content").querySelector("article:focus-within, article[aria-current]");
    drawView(view, place);
    if (drawThread) drawThread();
    if (opens) $("thread").focus();
    if (closes) (opener?.isConnected ? opener : $("content")).focus();
    return true;
  } catch (fault) {
    report(fault);
    return false;
  }
}

function report(fault) {
  $("locked").hidden = !fault.locked;
  $("app").hidden = Boolean(fault.locked);
  $("offline").hidden = false;
  morph($("offline"), [h("b", null, "Disconnected. "), withCode(fault.message), " This page reconnects by itself."]);
}

async function follow() {
  for (let seen = ""; ;) {
    // A hidden tab lets go of its connection: a browser allows only six to one host.
    while (document.hidden && overview)
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    try {
      const { version } = await get("changes", { seen });
      const began = performance.now();
      seen = (await refresh()) ? version : "";
      await sleep(Math.max(seen ? PAUSE_MS : RETRY_MS, performance.now() - began)); // the node has other work too
    } catch (fault) {
      report(fault);
      seen = "";
      await sleep(RETRY_MS);
    }
  }
}

async function arrive() {
  const { code } = route();
  if (code) {
    history.replaceState(null, "", here({ code: null }));
    await enter(code).catch((fault) => ($("locked-why").textContent = fault.message));
  }
  for (const field of [...$("search").elements, ...$("filters").elements]) {
    if (field !== document.activeElement) field.value = route()[field.name] ?? "";
  }
  document.body.classList.remove("menu");
}

const ACTIONS = {
  ...STEERING,
  skip: () => $("content").focus(),
  dismiss: () => (location.hash = threadHref(null)),
  menu() {
    if (document.body.classList.toggle("menu")) $("places").querySelector("a").focus();
  },
  theme() {
    const dark =
      (document.documentElement.dataset.theme || (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) ===
      "dark";
    localStorage.setItem("theme", (document.documentElement.dataset.theme = dark ? "light" : "dark"));
  },
};

async function onClick({ target }) {
  const [control, row] = [target.closest("[data-action]"), target.closest("[data-opens]")];
  if (control) {
    try {
      await ACTIONS[control.dataset.action]({ ...control.dataset });
    } catch (fault) {
      toast(fault.message);
    }
  } else if (target.closest("#places a")) {
    document.body.classList.remove("menu");
  } else if (row && !target.closest("a, pre") && getSelection().isCollapsed) {
    location.hash = threadHref(row.dataset.opens);
  }
}

function step(by) {
  const rows = [
    ...($("panel").contains(document.activeElement) ? $("thread") : $("content")).querySelectorAll("article"),
  ];
  const at = rows.findIndex((row) => row.contains(document.activeElement));
  (at < 0 ? rows.at(by > 0 ? 0 : -1) : rows[at + by])?.focus();
}

const KEYS = {
  "/": () => $("search").elements.query.select(),
  j: () => step(1),
  k: () => step(-1),
  r: () => $($("panel").hidden ? "write" : "reply").elements.text.focus(),
};

function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || target.closest("dialog")) return;
  if (key === "Escape") {
    if (document.body.classList.contains("menu")) ACTIONS.menu();
    else if (target.matches("input, textarea")) (target.closest("#panel") ? $("thread") : $("content")).focus();
    else ACTIONS.dismiss();
  } else if (key === "Enter" && target.dataset.opens) {
    location.hash = threadHref(target.dataset.opens);
  } else if (key in KEYS && !target.matches("input, textarea, select")) {
    event.preventDefault();
    KEYS[key]();
  }
}

function onSearch(event) {
  event.preventDefault();
  const fields = [...new FormData($("search")), ...new FormData($("filters"))];
  location.hash = href({ view: "search", ...Object.fromEntries(fields) });
}

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
for (const holder of document.querySelectorAll("[data-icon]")) holder.prepend(icon(holder.dataset.icon));
document.addEventListener("click", onClick);
document.addEventListener("keydown", onKey);
$("search").addEventListener("submit", onSearch);
$("filters").addEventListener("change", onSearch);
$("reader").addEventListener("close", () => $("reader").querySelector("pre").replaceChildren());
addEventListener("hashchange", () => arrive().then(() => refresh({ moved: true })));
startComposers(refresh);
await arrive();
follow();
