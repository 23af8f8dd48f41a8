// The map of all nodes and GPUs. Its data comes with the page, and again with each refresh.

import { el, fill } from "../charts/dom.js";
import { formatValue } from "../charts/units.js";
import * as view from "../charts/view.js";

const NAMED_NODES = 128;
const [COOL, HOT] = [30, 90];
const MARKS = { faulty: "Faulty", unmeasured: "Not reporting" };
const MODES = {
  utilization: {
    scale: ["0%", "100%"],
    marks: { free: "Free", ...MARKS },
    look: (gpu) => (!gpu.allocated && !gpu.utilization ? { state: "free" } : { level: gpu.utilization / 100 }),
  },
  temperature: {
    scale: [`${COOL} °C`, `${HOT} °C`],
    marks: MARKS,
    look: (gpu) => ({ level: Math.min(1, Math.max(0, (gpu.temperature - COOL) / (HOT - COOL))) }),
  },
  health: {
    marks: { healthy: "No fault seen", throttled: "Throttled", ...MARKS },
    look: (gpu) => ({ state: gpu.health }),
  },
};

const map = document.querySelector("[data-gpu-map]");
const part = (name) => map.querySelector(`[data-part="${name}"]`);
const modeName = () => (Object.hasOwn(MODES, view.parameter("map")) ? view.parameter("map") : "utilization");
let [nodes, layout, cells] = [[], "", new Map()];

function read() {
  const data = JSON.parse(document.getElementById("gpu-map-data").textContent);
  nodes = data.nodes.map(([id, name, gpus]) => ({
    id,
    name,
    gpus: gpus.map(([index, health, fault, allocated, utilization, temperature, tasks]) =>
      ({ index, health, fault, allocated, utilization, temperature, tasks: tasks.map((task) => data.tasks[task]).filter(Boolean) })),
  }));
}

function lookOf(gpu, name) {
  if (gpu.health in MARKS) return { state: gpu.health };
  return gpu[name] === null ? { state: "unmeasured" } : MODES[name].look(gpu);
}

/** Rebuilds the elements only when nodes come or go, so that a refresh keeps the focus. */
function arrange() {
  const wanted = nodes.map((node) => `${node.id}:${node.gpus.length}`).join();
  if (wanted === layout) return;
  layout = wanted;
  const large = nodes.length > NAMED_NODES;
  const most = Math.max(1, ...nodes.map((node) => node.gpus.length));
  map.classList.toggle("is-large", large);
  map.style.setProperty("--columns", large ? Math.min(4, most) : Math.max(4, Math.min(8, most)));
  fill(part("nodes"), nodes.map((node) =>
    el("a", { class: "gpu-map-node", href: view.keepingView(`/nodes/${node.id}/`), "data-keep-range": true },
      !large && el("span", {}, node.name),
      el("div", {}, node.gpus.map(() => document.createElement("i"))))));
}

function draw() {
  const name = modeName();
  const { scale, marks } = MODES[name];
  map.hidden = nodes.length === 0;
  map.dataset.mode = name;
  arrange();
  cells = new Map();
  nodes.forEach((node, position) => {
    const link = part("nodes").children[position];
    const unwell = node.gpus.filter((gpu) => gpu.health !== "healthy").map((gpu) => `GPU ${gpu.index} ${gpu.health}`);
    link.ariaLabel = [node.name, ...unwell].join(", ");
    node.gpus.forEach((gpu, slot) => {
      const cell = link.lastChild.children[slot];
      const { state = "", level = 0 } = lookOf(gpu, name);
      cell.dataset.state = state;
      cell.style.setProperty("--level", level.toFixed(2));
      cells.set(cell, { node, gpu });
    });
  });
  for (const button of part("modes").children) button.ariaPressed = String(button.value === name);
  fill(part("legend"),
    scale && el("span", {}, scale[0], el("i", { class: "is-scale" }), scale[1]),
    Object.entries(marks).map(([state, label]) => el("span", {}, el("i", { "data-state": state }), label)));
}

function showTip(event) {
  const tip = part("tip");
  const { node, gpu } = cells.get(event.target) ?? {};
  tip.hidden = !gpu;
  if (!gpu) return;
  const readings = `${formatValue(gpu.utilization, "percent")} · ${formatValue(gpu.temperature, "celsius")}`;
  fill(tip,
    el("b", {}, `${node.name} GPU ${gpu.index}`),
    el("div", {}, gpu.fault || MARKS[gpu.health] || (gpu.health === "throttled" ? `${readings} · throttled` : readings)),
    el("div", { class: "text-secondary" }, gpu.tasks.join(", ") || (gpu.allocated ? "Allocated" : "Free")));
  tip.style.left = `${Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 16)}px`;
  tip.style.top = `${event.clientY + 16}px`;
}

function refresh() {
  read();
  draw();
}

part("modes").addEventListener("click", ({ target }) => {
  if (!target.value) return;
  view.update({ map: target.value }, { replace: true });
  draw();
});
map.addEventListener("pointermove", showTip);
map.addEventListener("pointerleave", showTip);
document.addEventListener("htmx:afterSettle", refresh);
refresh();
