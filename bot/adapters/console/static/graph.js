// Services and their links as SVG. dagre, loaded beside this, places them.
import { h, svg } from "./dom.js";
import { shorten } from "./words.js";

const NODE_HEIGHT = 46;
const ARROW = 9;
const MOST_BADGES = 3;
const LONGEST_NAME = 26;
const SMALLEST_SCALE = 0.75;
const SHAPES = {
  sick: "M0 -7L7.5 6H-7.5Z",
  healthy: "M-5.5 0a5.5 5.5 0 1 0 11 0a5.5 5.5 0 1 0 -11 0",
  idle: "M-6 -2H6V2H-6Z",
  unknown: "M0 -6.5L6.5 0L0 6.5L-6.5 0Z",
};
const STATE_WORDS = { sick: "sick", healthy: "healthy", idle: "no traffic", unknown: "unknown" };

let lastLayout = {};

function shape(state, x, y) {
  return svg("path", { class: `shape ${state}`, d: SHAPES[state], transform: `translate(${x} ${y})` });
}

export function health(state) {
  const icon = svg("svg", { width: 16, height: 16, "aria-hidden": true }, shape(state, 8, 8));
  return h("span", { class: "health" }, icon, STATE_WORDS[state]);
}

// A long name loses its end, unless that is where it differs from another.
function labelsOf(names) {
  const agreeing = (name, other) => [...name, null].findIndex((letter, index) => letter !== other[index]);
  const labels = names.map((name) => {
    if (name.length <= LONGEST_NAME) return name;
    const differs = Math.max(0, ...names.filter((other) => other !== name).map((other) => agreeing(name, other)));
    if (differs < LONGEST_NAME - 4) return shorten(name, LONGEST_NAME);
    const kept = LONGEST_NAME - 10;
    return `${name.slice(0, 9)}…${shorten(name.slice(Math.min(differs - 5, name.length - kept)), kept)}`;
  });
  return labels.map((label, index) => (labels.indexOf(label) === labels.lastIndexOf(label) ? label : names[index]));
}

// Health changes all the time and the links seldom, so the last layout is kept.
function laidOut({ nodes, edges }, rankdir) {
  const key = JSON.stringify([rankdir, nodes.map((node) => node.name), edges]);
  if (lastLayout.key === key) return lastLayout;
  const graph = new dagre.graphlib.Graph();
  graph.setGraph({ rankdir, nodesep: 18, edgesep: 8, ranksep: rankdir === "LR" ? 64 : 48, marginx: 14, marginy: 14 });
  // Numbered, because dagre keeps its nodes in plain objects, where some names are taken.
  const ids = new Map(nodes.map((node, index) => [node.name, `n${index}`]));
  const labels = labelsOf(nodes.map((node) => node.name));
  const width = Math.max(132, 50 + 8.2 * Math.max(...labels.map((label) => label.length)));
  for (const id of ids.values()) graph.setNode(id, { width, height: NODE_HEIGHT });
  const ends = edges.map((edge) => [ids.get(edge.caller), ids.get(edge.callee)]);
  for (const [from, to] of ends) graph.setEdge(from, to, {});
  dagre.layout(graph);
  const boxes = [...ids.values()].map((id, index) => ({ ...graph.node(id), label: labels[index] }));
  const lines = ends.map(([from, to]) => {
    // Every second point of dagre's is the gap through which the link passes a row.
    const gaps = graph.edge(from, to).points.slice(1, -1).filter((_, index) => index % 2);
    return curve([graph.node(from), ...gaps, graph.node(to)], rankdir === "LR", width);
  });
  return (lastLayout = { key, ...graph.graph(), boxes, lines });
}

// It bends only between rows. A link that ran behind a service would seem to come from it.
function curve(stops, across, width) {
  const [along, aside] = across ? ["x", "y"] : ["y", "x"];
  const point = (depth, side) => (across ? `${depth} ${side}` : `${side} ${depth}`);
  const half = (Math.sign(stops[1][along] - stops[0][along]) * (across ? width : NODE_HEIGHT)) / 2;
  const parts = stops.slice(1).map((to, index) => {
    const from = stops[index];
    const [start, end] = [from[along] + half, to[along] - half - Math.sign(half) * ARROW];
    const middle = (start + end) / 2;
    const bend = [point(middle, from[aside]), point(middle, to[aside]), point(end, to[aside])];
    return `${index ? "L" : "M"}${point(start, from[aside])}C${bend.join(" ")}L${point(to[along] - half, to[aside])}`;
  });
  return parts.join("");
}

function arrowhead(id) {
  const size = { markerWidth: 9, markerHeight: 9, markerUnits: "userSpaceOnUse" };
  return svg("marker", { id, ...size, refX: 9, refY: 4.5, orient: "auto" }, svg("path", { d: "M0 0L9 4.5L0 9Z" }));
}

function drawnNode(node, box, { lit, chosen, around, ranks, href }) {
  const rank = ranks?.indexOf(node.name) + 1;
  const changed = node.changes.length > 0;
  const said = [node.name, STATE_WORDS[node.state], node.team ? `team ${node.team}` : "no owner"];
  if (rank) said.push(`suspect ${rank}`);
  if (changed) said.push("changed lately");
  const owner = node.team ?? (node.kind === "external" ? "external" : "no owner");
  const badge = [svg("circle", { r: 10 }), svg("text", { y: 4.5 }, rank)];
  return svg(
    href ? "a" : "g",
    {
      class: ["node", node.state, lit?.has(node.name) && "lit", node.name === chosen && "chosen", node.name === around && "around"].filter(Boolean).join(" "),
      href: href?.(node.name),
      role: href ? null : "img",
      "aria-label": said.join(", "),
      transform: `translate(${box.x - box.width / 2} ${box.y - NODE_HEIGHT / 2})`,
    },
    svg("title", {}, [node.name, node.detail].filter(Boolean).join(": ")),
    svg("rect", { width: box.width, height: NODE_HEIGHT, rx: node.kind === "service" ? 6 : 18 }),
    shape(node.state, 17, NODE_HEIGHT / 2),
    svg("text", { class: "name", x: 32, y: 20 }, box.label),
    svg("text", { class: "under", x: 32, y: 36 }, shorten(owner, Math.floor((box.width - 54) / 6.5))),
    changed && svg("text", { class: "changed", x: box.width - 18, y: 37 }, "Δ"),
    rank > 0 && rank <= MOST_BADGES && svg("g", { class: "rank", transform: `translate(${box.width - 3} 1)` }, badge),
  );
}

// `look` has `lit` (a set of names), `litEdge`, `chosen`, `around`, `ranks` (names in order), `href`,
// `across` and `note`, all optional.
export function drawGraph(map, look) {
  if (!map.nodes.length) return h("p", { class: "muted" }, "There are no services to draw.");
  const across = look.across && innerWidth > 900;
  const { width, height, boxes, lines } = laidOut(map, across ? "LR" : "TB");
  const litEdge = look.litEdge ?? ((edge) => look.lit?.has(edge.caller) && look.lit.has(edge.callee));
  const edges = map.edges.map((edge, index) => {
    const kind = `edge${litEdge(edge) ? " lit" : ""}${edge.optional ? " optional" : ""}${edge.undeclared ? " undeclared" : ""}`;
    return svg("path", { class: kind, d: lines[index] });
  });
  const order = map.nodes.map((node, index) => [node, boxes[index]]);
  order.sort(([, a], [, b]) => (across ? a.x - b.x || a.y - b.y : a.y - b.y || a.x - b.x));
  // It shrinks to fit, but only while its text stays legible. Then it scrolls.
  const room = innerWidth > 900 ? Math.min(innerWidth, 1500) - (across ? 430 : 560) : innerWidth - 58;
  const scale = Math.max(SMALLEST_SCALE, Math.min(1.15, room / width));
  const picture = svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, width: width * scale, height: height * scale, role: "group", "aria-label": "Services" },
    svg("defs", {}, arrowhead("arrow"), arrowhead("lit-arrow")),
    svg("g", {}, edges),
    svg("g", {}, order.map(([node, box]) => drawnNode(node, box, look))),
  );
  const notes = [
    map.nodes.some((node) => node.changes.length) && "Δ changed in the last 6 h",
    "→ depends on",
    map.edges.some((edge) => edge.optional) && "⇢ optional",
    map.edges.some((edge) => edge.undeclared) && "⋯ not a declared link",
    look.note,
  ];
  if (width * scale > room + 1) notes.push("↔ scroll for more");
  return [
    h("div", { class: "graph", tabindex: 0, role: "group", "aria-label": "Dependency map" }, picture),
    h("p", { class: "legend" }, Object.keys(SHAPES).map(health), notes.map((note) => note && h("span", {}, note))),
  ];
}

// A phone has room only for the services that an incident or a selection is about.
export function narrowed(map, names) {
  const kept = new Set(names);
  if (innerWidth > 900 || !kept.size) return map;
  const edges = map.edges.filter((edge) => kept.has(edge.caller) && kept.has(edge.callee));
  return { ...map, nodes: map.nodes.filter((node) => kept.has(node.name)), edges };
}

// Scrolls the map, and not the page, to what matters in it.
export function centreGraph() {
  const frame = document.querySelector(".graph");
  const node = [".chosen", ".lit", ".around", ".sick"].map((kind) => [...document.querySelectorAll(`.node${kind}`)].at(-1)).find(Boolean);
  if (!node) return;
  const [outer, inner] = [frame.getBoundingClientRect(), node.getBoundingClientRect()];
  if (inner.left < outer.left || inner.right > outer.right) {
    frame.scrollLeft += inner.left + inner.width / 2 - outer.left - outer.width / 2;
  }
  // The frame can run on below the window.
  const bottom = outer.top + 2 * inner.height < innerHeight ? Math.min(outer.bottom, innerHeight) : outer.bottom;
  if (inner.top < outer.top || inner.bottom > bottom) {
    frame.scrollTop += inner.top + inner.height / 2 - (outer.top + bottom) / 2;
  }
}
