// The picture of who waits on whom: arrows run from the one who waits, left to right, and circles loop back.
// On a phone it folds into an outline, with a row for each session.

import { h, svg } from "./dom.js";
import { agentOf, hue, span, words } from "./parts.js";
import { addressHref, threadHref } from "./route.js";

const [WIDTH, HEIGHT, GAP, ROW, MARGIN, LOOP, INDENT] = [152, 46, 128, 70, 14, 26, 104];
const narrow = matchMedia("(width < 720px)");

export function fault(edge) {
  return ["circular", "overdue", "question"].find((name) => edge[name]);
}

/** Breadth first from those whom nobody waits on, so that an arrow never skips a column. */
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
    if (links.some((link) => tree.some((node) => node.name === link.waiter && nodes.get(link.on).x <= node.x))) free += 0.35;
  }
  return nodes;
}

/** The path of an arrow, and the point for its label. */
function course(from, to) {
  if (narrow.matches && to.x !== from.x) {
    const [down, right] = [Math.sign(to.y - from.y), Math.sign(to.x - from.x)];
    const [x1, y1] = [from.x + (right > 0 ? 14 : WIDTH - 14), from.y + (down > 0 ? HEIGHT : 0)];
    const [x2, y2] = [right > 0 ? to.x - 3 : to.x + WIDTH + 3, to.y + HEIGHT / 2];
    return [`M${x1} ${y1}V${y2 - 8 * down}q0 ${8 * down} ${8 * right} ${8 * down}H${x2}`, x2 - 44 * right, y2];
  }
  if (to.x > from.x) {
    const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x - 3, to.y + HEIGHT / 2];
    return [`M${x1} ${y1}C${x1 + 26} ${y1} ${x1 + 2} ${y2} ${x1 + 34} ${y2}H${x2}`, x2 - 54, y2];
  }
  const [x1, x2] = [from.x + WIDTH / 2 + 24, to.x + WIDTH / 2 - 24];
  const [y1, y2] = [from.y + HEIGHT, to.y + HEIGHT + 3];
  if (to.x === from.x && to !== from) {
    const [x, a, b] = [from.x + WIDTH, from.y + HEIGHT - 10, to.y + HEIGHT - 10];
    return [`M${x} ${a}C${x + 60} ${a} ${x + 60} ${b} ${x + 3} ${b}`, x + 50, (a + b) / 2];
  }
  const low = Math.max(y1, y2) + LOOP - 6;
  return [`M${x1} ${y1}V${low - 10}q0 10 -10 10H${x2 + 10}q-10 0 -10 -10V${y2}`, (x1 + x2) / 2, low];
}

function arrow(link, nodes, now) {
  const [path, x, y] = course(nodes.get(link.waiter), nodes.get(link.on));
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
    svg("g", { "data-hue": name === overview.me ? "owner" : hue(name) },
      svg("rect", { x: 9, y: 9, width: 28, height: 28, rx: 8 }),
      svg("text", { x: 23, y: 27.5 }, agentOf(name).charAt(0).toUpperCase())),
    session && svg("circle", { class: session.state, cx: 36, cy: 36, r: 4.5 }),
    svg("text", { class: "agent", x: 46, y: 20 }, clipped(owner, 14)),
    svg("text", { class: "slug", x: 46, y: 35 }, clipped(slug ?? (known ? "shared box" : "outside"), 16)),
  );
}

export function graph(edges, overview) {
  // The edges come worst first, so the first of a pair speaks for it.
  const pairs = Map.groupBy(edges, (edge) => `${edge.waiter} ${edge.on}`);
  const links = [...pairs.keys()].sort().map((key) => ({ ...pairs.get(key)[0], count: pairs.get(key).length }));
  const nodes = arrange(links);
  const arrows = links.map((link) => arrow(link, nodes, overview.now));
  const all = [...nodes.values()];
  const level = links.some((link) => nodes.get(link.on).x === nodes.get(link.waiter).x);
  const loops = links.filter((link) => nodes.get(link.on).x <= nodes.get(link.waiter).x);
  const looped = loops.flatMap((link) => [link.on, link.waiter]).map((name) => nodes.get(name).y + LOOP);
  const width = Math.max(...all.map((node) => node.x)) + WIDTH + MARGIN + (level ? 90 : 0);
  const height = Math.max(...all.map((node) => node.y), ...looped) + HEIGHT + MARGIN;
  const tips = ["waiting", "result", "question", "overdue", "circular"].map((kind) =>
    svg("marker", { id: `tip-${kind}`, class: kind, viewBox: "0 0 8 8", refX: 6, refY: 4, markerWidth: 5.5, markerHeight: 5.5, orient: "auto" },
      svg("path", { d: "M0 0L8 4L0 8z" })));
  return h("div.graph", null,
    svg("svg", { width, height, viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": "Who waits on whom" },
      svg("defs", null, tips),
      arrows.map(([path]) => path),
      all.map((node) => box(node, overview)),
      arrows.map(([, label]) => label)));
}
