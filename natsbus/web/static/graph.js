// The picture of who waits on whom: arrows run from the one who waits, left to right, and circles loop back.
// On a phone it folds into an outline, with a row for each session.

import { h, svg } from "./dom.js";
import { agentOf, hue, span, words } from "./parts.js";
import { addressHref, threadHref } from "./route.js";

const [WIDTH, HEIGHT, GAP, ROW, MARGIN, LOOP, INDENT] = [152, 46, 128, 70, 14, 22, 104];
const narrow = matchMedia("(width < 720px)");

export function fault(edge) {
  return ["circular", "overdue", "question"].find((name) => edge[name]);
}

/** Breadth first from those whom nobody waits on, so that few arrows skip a column. */
function arrange(links) {
  const nodes = new Map();
  const awaited = new Set(links.map((link) => link.on));
  const starts = links.map((link) => link.waiter).sort((a, b) => awaited.has(a) - awaited.has(b) || a.localeCompare(b));
  let free = 0;
  const place = (node) => {
    if (narrow.matches || !node.children.length) node.y = MARGIN + (narrow.matches ? HEIGHT + 12 : ROW) * free++;
    node.children.forEach(place);
    node.y ??= (node.children[0].y + node.children.at(-1).y) / 2;
  };
  for (const start of starts) {
    if (nodes.has(start)) continue;
    const tree = [{ name: start, x: MARGIN, children: [] }];
    nodes.set(start, tree[0]);
    for (const parent of tree) {
      for (const { on } of links.filter((link) => link.waiter === parent.name && !nodes.has(link.on))) {
        const child = { name: on, x: parent.x + (narrow.matches ? INDENT : WIDTH + GAP), children: [] };
        nodes.set(on, child);
        parent.children.push(child);
        tree.push(child);
      }
    }
    place(tree[0]);
    if (links.some((link) => tree.some((node) => node.name === link.waiter && nodes.get(link.on).x <= node.x)))
      free += 0.35;
  }
  for (const node of nodes.values()) {
    node.sources = links
      .filter((link) => link.on === node.name)
      .map((link) => nodes.get(link.waiter))
      .filter(({ x }) => x < node.x);
    node.targets = links.filter((link) => link.waiter === node.name).length;
  }
  return nodes;
}

function elbow(from, to) {
  const [down, right] = [Math.sign(to.y - from.y), Math.sign(to.x - from.x)];
  const [x1, y1] = [from.x + (right > 0 ? 14 : WIDTH - 14), from.y + (down > 0 ? HEIGHT : 0)];
  const [x2, y2] = [right > 0 ? to.x - 3 : to.x + WIDTH + 3, to.y + HEIGHT / 2];
  return {
    path: `M${x1} ${y1}V${y2 - 8 * down}q0 ${8 * down} ${8 * right} ${8 * down}H${x2}`,
    x: x2 - 44 * right,
    y: y2,
  };
}

/** Where several arrows reach one box, each label needs a place of its own: by its start, or else stacked. */
function onward(from, to) {
  const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x - 3, to.y + HEIGHT / 2];
  const others = to.sources.filter((node) => node.targets > 1).sort((a, b) => a.y - b.y);
  if (to.sources.length > 1 && from.targets === 1) {
    return {
      path: `M${x1} ${y1}H${x2 - 36}C${x2 - 12} ${y1} ${x2 - 32} ${y2} ${x2 - 8} ${y2}H${x2}`,
      x: x1 + 48,
      y: y1,
    };
  }
  const y = y2 + (others.includes(from) ? (others.indexOf(from) - (others.length - 1) / 2) * 22 : 0);
  return { path: `M${x1} ${y1}C${x1 + 26} ${y1} ${x1 + 2} ${y} ${x1 + 34} ${y}H${x2}`, x: x2 - 54, y };
}

function sideways(from, to) {
  const [x, y1, y2] = [
    from.x + WIDTH,
    from.y + (from.y < to.y ? HEIGHT - 8 : 8),
    to.y + (from.y < to.y ? 8 : HEIGHT - 8),
  ];
  return { path: `M${x} ${y1}C${x + 60} ${y1} ${x + 60} ${y2} ${x + 3} ${y2}`, x: x + 50, y: (y1 + y2) / 2 };
}

/** Under the two boxes, or if others are in the way, around them all in a lane of its own. */
function back(from, to, all, lanes) {
  const low = Math.max(from.y, to.y) + HEIGHT + LOOP;
  const inTheWay = (node) =>
    node !== from &&
    node !== to &&
    node.x >= to.x &&
    node.x <= from.x &&
    node.y + HEIGHT > Math.min(from.y, to.y) + 10 &&
    node.y < low + 8;
  if (!all.some(inTheWay)) {
    const [x1, x2] = [from.x + WIDTH / 2 + 24, to.x + WIDTH / 2 - 24];
    return {
      path: `M${x1} ${from.y + HEIGHT}V${low - 10}q0 10 -10 10H${x2 + 10}q-10 0 -10 -10V${to.y + HEIGHT + 3}`,
      x: (x1 + x2) / 2,
      y: low,
    };
  }
  const y = Math.max(...all.map((node) => node.y)) + HEIGHT + (LOOP + 2) * ++lanes.used;
  const [x1, x2] = [from.x + WIDTH, to.x - 13];
  const path = `M${x1} ${from.y + HEIGHT - 10}q12 0 12 10V${y - 10}q0 10 -10 10H${x2 + 10}q-10 0 -10 -10V${to.y + HEIGHT - 4}q0 -6 6 -6h4`;
  return { path, x: (x1 + x2) / 2, y };
}

/** The path of an arrow, and the point for its label. */
function course(from, to, all, lanes) {
  if (to.x === from.x) return sideways(from, to);
  if (narrow.matches) return elbow(from, to);
  return to.x > from.x ? onward(from, to) : back(from, to, all, lanes);
}

function arrow(link, { path, x, y }, now) {
  const kind = fault(link) ?? (link.progress === "result" ? "result" : "waiting");
  const age = ["waiting", "question"].includes(kind) && !narrow.matches ? ` ${span(now - link.since)}` : "";
  const text = link.count > 1 ? `${kind} ×${link.count}` : kind + age;
  const width = text.length * 6.1 + 13;
  const shape = [
    svg("title", null, `${link.waiter} waits on ${link.on} (${words(link.progress)}): ${link.text}`),
    svg("rect", { x: x - width / 2, y: y - 10, width, height: 20, rx: 10 }),
    svg("text", { x, y: y + 4 }, text),
  ];
  const key = `${link.waiter} ${link.on}`;
  return [
    svg("path", { class: `edge ${kind}`, "data-key": key, d: path, "marker-end": `url(#tip-${kind})` }),
    svg("a", { class: `label ${kind}`, "data-key": key, href: link.message_id && threadHref(link.message_id) }, shape),
  ];
}

const clipped = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

function box({ name, x, y }, overview) {
  const session = overview.sessions.find((one) => one.address === name);
  const known = session || name in overview.shared || name === overview.me;
  const [owner, slug] = name.split("/");
  return svg(
    "a",
    { class: "node", "data-key": name, href: known && addressHref(name), transform: `translate(${x} ${y})` },
    svg("title", null, session ? `${name}: ${session.state}, ${session.listening ? "can" : "cannot"} be woken` : name),
    svg("rect", { width: WIDTH, height: HEIGHT, rx: 10 }),
    svg(
      "g",
      { "data-hue": name === overview.me ? "owner" : hue(name) },
      svg("rect", { x: 9, y: 9, width: 28, height: 28, rx: 8 }),
      svg("text", { x: 23, y: 27.5 }, agentOf(name).charAt(0).toUpperCase()),
    ),
    session && svg("circle", { class: session.state, cx: 36, cy: 36, r: 4.5 }),
    svg("text", { class: "agent", x: 46, y: 20 }, clipped(owner, 14)),
    svg("text", { class: "slug", x: 46, y: 35 }, clipped(slug ?? (known ? "shared box" : "no session"), 16)),
  );
}

export function graph(edges, overview) {
  // The edges come worst first, so the first of a pair speaks for it.
  const pairs = Map.groupBy(
    edges.filter((edge) => edge.waiter !== edge.on),
    (edge) => `${edge.waiter} ${edge.on}`,
  );
  if (pairs.size === 0) return null;
  const links = [...pairs.keys()].sort().map((key) => ({ ...pairs.get(key)[0], count: pairs.get(key).length }));
  const nodes = arrange(links);
  const [all, lanes] = [[...nodes.values()], { used: 0 }];
  const courses = links.map((link) => course(nodes.get(link.waiter), nodes.get(link.on), all, lanes));
  const arrows = links.map((link, index) => arrow(link, courses[index], overview.now));
  const width = Math.max(...all.map((node) => node.x + WIDTH), ...courses.map(({ x }) => x + 40)) + MARGIN;
  const height = Math.max(...all.map((node) => node.y + HEIGHT), ...courses.map(({ y }) => y + 10)) + MARGIN;
  const tips = ["waiting", "result", "question", "overdue", "circular"].map((kind) =>
    svg(
      "marker",
      {
        id: `tip-${kind}`,
        class: kind,
        viewBox: "0 0 8 8",
        refX: 6,
        refY: 4,
        markerWidth: 5.5,
        markerHeight: 5.5,
        orient: "auto",
      },
      svg("path", { d: "M0 0L8 4L0 8z" }),
    ),
  );
  return h(
    "div.graph",
    null,
    svg(
      "svg",
      {
        width,
        height,
        class: width < (narrow.matches ? 520 : 1100) && "fitted",
        viewBox: `0 0 ${width} ${height}`,
        role: "group",
        "aria-label": "Who waits on whom",
      },
      svg("defs", null, tips),
      arrows.map(([path]) => path),
      all.map((node) => box(node, overview)),
      arrows.map(([, label]) => label),
    ),
  );
}
