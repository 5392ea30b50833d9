// Building and updating the document. Strings become text nodes, never markup.

export const $ = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value || value === 0) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => [children].flat(Infinity).filter((child) => child || child === 0);

/** `h("p.note", {title}, "text", child)`. Empty attributes and children are left out. */
export function h(spec, attributes, ...children) {
  const [tag, ...classes] = spec.split(".");
  const names = [...classes, attributes?.class].filter(Boolean).join(" ");
  return fill(document.createElement(tag), { ...attributes, class: names }, children);
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** The one way in for markup: what the node's own renderer made of a message. */
export function rendered(html) {
  const element = h("div.prose");
  element.innerHTML = html;
  return element;
}

const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

/** Give `parent` these children, touching only what differs, so that focus, selection and scrolling stay. */
export function morph(parent, children) {
  const wanted = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const spare = Map.groupBy([...parent.childNodes], keyOf);
  const kept = wanted.map((node) => spare.get(keyOf(node))?.shift());
  for (const node of [...spare.values()].flat()) node.remove();
  wanted.forEach((node, index) => {
    const old = kept[index];
    if (old && !old.isEqualNode(node)) patch(old, node);
    if (parent.childNodes[index] !== (old ?? node)) parent.insertBefore(old ?? node, parent.childNodes[index] ?? null);
  });
}

function patch(old, node) {
  if (!(node instanceof Element)) {
    old.nodeValue = node.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of node.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  morph(old, [...node.childNodes]);
}

/** Update a scrolling box. A timeline opens at its end, and stays there unless the reader has scrolled up. */
export function show(box, place, children, timeline) {
  const moved = box.dataset.place !== place;
  const atEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 40;
  box.dataset.place = place;
  morph(box, children);
  if (timeline && (moved || atEnd)) box.scrollTop = box.scrollHeight;
  else if (moved) box.scrollTop = 0;
}

let fading;

export function toast(text) {
  $("toast").textContent = text;
  clearTimeout(fading);
  fading = setTimeout(() => $("toast").replaceChildren(), 3000 + 50 * text.length);
}
