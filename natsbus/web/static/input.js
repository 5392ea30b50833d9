// Clicks, keys and the search form.

import { Fault } from "./api.js";
import { $, find, handlers } from "./dom.js";
import { toastFault } from "./feedback.js";
import { icon } from "./parts.js";
import { here, href, NO_PANEL, route } from "./route.js";

const searchForms = [find("#search", HTMLFormElement), find("#filters", HTMLFormElement)];

/** The buttons whose action is under way, so that an impatient click does not repeat it. @type {WeakSet<Element>} */
const busy = new WeakSet();

function closePanel() {
  location.hash = here(NO_PANEL);
}

function toggleMenu() {
  const isOpen = document.body.classList.toggle("menu");
  if (isOpen) find("#places a", HTMLElement).focus();
}

function toggleTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", dataset.theme);
}

/** @param {Element} button */
async function press(button) {
  if (busy.has(button)) return;
  busy.add(button);
  try {
    await handlers.get(button)?.();
  } catch (error) {
    toastFault(Fault.from(error));
  } finally {
    busy.delete(button);
  }
}

/** @param {MouseEvent} event */
function onClick({ target, detail: clicks }) {
  // The first click of two may have answered a question, and the next one then lies in its place.
  if (!(target instanceof Element) || clicks > 1) return;
  const button = target.closest("button");
  const opens = target.closest("[data-opens]")?.getAttribute("data-opens");
  const isSelecting = getSelection()?.isCollapsed === false;
  if (button) press(button);
  else if (target.closest("#places a")) document.body.classList.remove("menu");
  else if (opens && !target.closest("a, pre") && !isSelecting) location.hash = opens;
}

/** The list that the keyboard is in. */
const activeList = () => $($("panel").contains(document.activeElement) ? "thread" : "content");

/** @param {1 | -1} by */
function step(by) {
  const rows = [...activeList().querySelectorAll("article")];
  const current = rows.findIndex((row) => row.contains(document.activeElement));
  const first = by > 0 ? rows.at(0) : rows.at(-1);
  const next = current < 0 ? first : rows[current + by];
  next?.focus();
}

/** @type {Record<string, (() => void) | undefined>} */
const KEYS = {
  "/": () => find("#search input", HTMLInputElement).select(),
  j: () => step(1),
  k: () => step(-1),
  r: () => find($("panel").hidden ? "#write textarea" : "#reply textarea", HTMLElement).focus(),
};

/** @param {boolean} isTyping */
function goBack(isTyping) {
  if (document.body.classList.contains("menu")) toggleMenu();
  else if (isTyping) activeList().focus();
  else closePanel();
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const { key, target } = event;
  if (!(target instanceof Element) || target.closest("dialog")) return;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const isTyping = target.matches("input, textarea, select");
  const opens = target.getAttribute("data-opens");
  if (key === "Escape") {
    goBack(isTyping);
  } else if (key === "Enter" && opens) {
    location.hash = opens;
  } else if (KEYS[key] && !isTyping) {
    event.preventDefault();
    KEYS[key]();
  }
}

/** @param {Event} event */
function onSearch(event) {
  event.preventDefault();
  const fields = searchForms.flatMap((form) => [...new FormData(form)]);
  location.hash = href({ view: "search", ...Object.fromEntries(fields) });
}

/** Make the search fields show the search that the address holds. */
export function fillSearch() {
  const given = new Map(Object.entries(route()));
  for (const field of searchForms.flatMap((form) => [...form.querySelectorAll("input")])) {
    if (field !== document.activeElement) field.value = given.get(field.name) ?? "";
  }
}

export function listen() {
  document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
  $("theme").append(icon("theme"));
  $("menu").append(icon("menu"));
  $("dismiss").append(icon("close"));
  $("search").prepend(icon("search"));

  $("theme").addEventListener("click", toggleTheme);
  $("menu").addEventListener("click", toggleMenu);
  $("scrim").addEventListener("click", toggleMenu);
  $("dismiss").addEventListener("click", closePanel);
  $("skip").addEventListener("click", () => $("content").focus());
  $("search").addEventListener("submit", onSearch);
  $("filters").addEventListener("change", onSearch);
  $("reader").addEventListener("close", () => find("#reader .pieces", HTMLElement).replaceChildren());
  document.addEventListener("click", onClick);
  document.addEventListener("keydown", onKey);
}
