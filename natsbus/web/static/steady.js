// A button that acts for good ignores taps for a moment after it has appeared, moved or been uncovered.
// Such a tap was aimed at whatever was there before. These buttons have the class `final`.

const REST_MS = 1000;
/** This far inside a corner, a point is clear of the rounding. */
const INSET_PX = 4;

/** Where each button was last seen. @type {WeakMap<Element, string>} */
const spots = new WeakMap();
/** The timers of the buttons that ignore taps now. @type {Map<Element, number>} */
const resting = new Map();

const finalButtons = () => document.querySelectorAll("button.final");

/** Its place on the screen, and which of its corners a finger can reach. @param {Element} button */
function spotOf(button) {
  const { left, right, top, bottom } = button.getBoundingClientRect();
  const sides = [left + INSET_PX, right - INSET_PX];
  const ends = [top + INSET_PX, bottom - INSET_PX];
  const reachable = sides.flatMap((x) => ends.map((y) => document.elementFromPoint(x, y) === button));
  return `${Math.round(left)} ${Math.round(top)} ${reachable}`;
}

/** @param {Element} button */
function rest(button) {
  function end() {
    resting.delete(button);
    button.ariaDisabled = null;
  }
  clearTimeout(resting.get(button));
  resting.set(button, setTimeout(end, REST_MS));
}

function onChange() {
  for (const button of finalButtons()) {
    const spot = spotOf(button);
    if (spot !== spots.get(button)) rest(button);
    spots.set(button, spot);
  }
  // A drawing takes the attribute off. Setting it when it is there would count as another change, without end.
  for (const button of resting.keys()) {
    if (!button.ariaDisabled) button.ariaDisabled = "true";
  }
}

/** The owner expects what their own scrolling moves. When the page scrolls itself, `onChange` has seen it first. */
function onScroll() {
  for (const button of finalButtons()) spots.set(button, spotOf(button));
}

/** A key presses the button that has the focus, wherever that lies, and counts no clicks. @param {MouseEvent} event */
function onClick(event) {
  const isResting = event.target instanceof Element && resting.has(event.target);
  if (!isResting || event.detail === 0) return;
  event.preventDefault();
  event.stopPropagation();
}

export function guardFinalButtons() {
  const everything = { subtree: true, childList: true, attributes: true, characterData: true };
  new MutationObserver(onChange).observe(document.body, everything);
  addEventListener("resize", onChange);
  addEventListener("scroll", onScroll, { capture: true });
  addEventListener("click", onClick, { capture: true });
}
