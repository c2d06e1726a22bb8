"use strict";
const [graph, search, matched, details] = ["graph", "search", "matched", "details"].map((id) => document.getElementById(id));
const profile = JSON.parse(graph.dataset.profile);
const NARROWEST_PIXELS = 2;

// A caller comes before its callees, so one pass backwards adds up the totals.
const all = { name: "all", library: null, cpi: null, own: 0, total: 0, callees: [] };
const nodes = profile.nodes.map(([, place, own]) => {
  const [name, library, cpi] = profile.names[place];
  return { name, library, cpi, own, total: own, callees: [] };
});
for (let place = nodes.length - 1; place >= 0; place--) {
  const node = nodes[place];
  node.caller = nodes[profile.nodes[place][0]] ?? all;
  node.caller.total += node.total;
  node.caller.callees.push(node);
}
let zoomed = all;

const percent = (weight) => `${((100 * weight) / (all.total || 1)).toFixed(1)}%`;

function matches(node) {
  const wanted = search.value.trim().toLowerCase();
  return wanted !== "" && node !== all && `${node.name}\n${node.library ?? ""}`.toLowerCase().includes(wanted);
}

function describe(node) {
  const library = node.library === null ? "" : ` in ${node.library}`;
  const cpi = node.cpi === null ? "" : `, CPI ${node.cpi.toFixed(2)}`;
  details.textContent = `${percent(node.total)}, ${percent(node.own)} itself${cpi}: ${node.name}${library}`;
}

// Each library has a hue of its own.
function colour(node) {
  if (node.library === null) return "#d4d4d4";
  const hue = [...node.library].reduce((hash, letter) => (hash * 31 + letter.codePointAt(0)) % 3571, 0);
  return `hsl(${(hue * 47) % 240} 75% ${76 + (node.name.length % 4) * 3}%)`;
}

function draw() {
  const [boxes, pixels] = [document.createDocumentFragment(), graph.clientWidth];
  let rows = 0;
  const addBox = (node, row, left, width) => {
    const box = boxes.appendChild(document.createElement("button"));
    box.textContent = node.name;
    box.style.cssText = `top: calc(${row} * var(--row)); left: ${100 * left}%; width: ${100 * width}%; background: ${colour(node)}`;
    box.classList.toggle("match", matches(node));
    box.onmouseenter = box.onfocus = () => describe(node);
    box.onclick = () => zoom(node);
    rows = Math.max(rows, row + 1);
    return box;
  };
  const addTree = (node, row, left) => {
    const width = node === zoomed ? 1 : node.total / zoomed.total;
    if (width * pixels < NARROWEST_PIXELS) return;
    addBox(node, row, left, width);
    for (const callee of node.callees.sort((a, b) => b.total - a.total)) {
      addTree(callee, row + 1, left);
      left += callee.total / zoomed.total;
    }
  };
  const callers = [];
  for (let node = zoomed.caller; node; node = node.caller) callers.unshift(node);
  callers.forEach((node, row) => addBox(node, row, 0, 1).classList.add("caller"));
  addTree(zoomed, callers.length, 0);
  graph.style.height = `calc(${rows} * var(--row))`;
  graph.replaceChildren(boxes);
}

function zoom(node) {
  zoomed = node;
  draw();
  describe(node);
}

// A stack counts once, however many of its frames match.
const weightOfMatches = (node) => (matches(node) ? node.total : node.callees.reduce((sum, it) => sum + weightOfMatches(it), 0));

search.oninput = () => {
  matched.textContent = search.value.trim() === "" ? "" : `${percent(weightOfMatches(all))} match`;
  draw();
};
document.getElementById("reset").onclick = () => zoom(all);
window.onresize = draw;
zoom(all);
