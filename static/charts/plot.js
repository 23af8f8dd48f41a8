// Plotly, loaded while the first data is on its way, and the layout that all charts share.

import { el } from "./dom.js";
import { timeTicks } from "./time.js";

const CONFIG = { displayModeBar: false, showSendToCloud: false, doubleClick: false, showTips: false, showAxisDragHandles: false };
// On a touch screen a drag has to scroll the page.
const CAN_DRAG = !matchMedia("(pointer: coarse)").matches;
let palette = null;
let turn = new Promise((resolve, reject) => {
  const src = document.querySelector("link[data-plotly]").href;
  document.head.append(el("script", { src, load: resolve, error: () => reject(new Error("The chart library did not load.")) }));
});
const loaded = turn;

/** Plotly reads tags and entities in its labels; this makes it show them as typed. */
export function plainText(text) {
  return text.replace(/[&<>]/g, (character) => ({ "&": "&amp;", "<": "&lt;", ">": "&gt;" })[character]);
}

export function colours() {
  if (palette) return palette;
  const style = getComputedStyle(document.body);
  const read = (name) => style.getPropertyValue(`--chart-${name}`).trim();
  palette = { font: style.fontFamily, series: read("series").split(/\s+/), heat: read("heat").split(/\s+/) };
  for (const name of ["text", "grid", "limit"]) palette[name] = read(name);
  return palette;
}

export function onThemeChange(listener) {
  new MutationObserver(() => {
    palette = null;
    listener();
  }).observe(document.documentElement, { attributeFilter: ["data-bs-theme"] });
}

export const translucent = (colour, opacity) => colour + Math.round(opacity * 255).toString(16).padStart(2, "0");

export function axis({ range, values, labels }, extra = {}) {
  const ticks = { tickmode: "array", tickvals: values, ticktext: labels, ticks: "", ticklabelstandoff: 5 };
  return { type: "linear", range, ...ticks, gridcolor: colours().grid, zeroline: false, fixedrange: true, ...extra };
}

/** A layout whose plotting area is exactly `box`, so that marks and the crosshair can lie on it. */
export function frame(box, [start, end], zone) {
  const most = Math.max(2, (box.width - box.margin.l - box.margin.r) / (zone ? 72 : 84));
  return {
    width: box.width,
    height: box.height,
    margin: { ...box.margin, pad: 0, autoexpand: false },
    font: { family: colours().font, size: 11, color: colours().text },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    showlegend: false,
    hovermode: false,
    dragmode: CAN_DRAG && "zoom",
    xaxis: axis({ range: [start, end], ...timeTicks(start, end, most, zone) }, { fixedrange: !CAN_DRAG, showgrid: false, tickangle: 0 }),
  };
}

/** Draws what `figure()` returns, if anything. Charts take turns, so the page stays responsive. */
export function draw(element, figure, onZoom) {
  const drawing = turn.then(() => loaded).then(async () => {
    const made = figure();
    if (!made) return;
    const first = !element.on;
    await Plotly.react(element, made.traces, made.layout, CONFIG);
    if (!first) return;
    element.on("plotly_relayout", (change) => {
      if ("xaxis.range[0]" in change) onZoom(change["xaxis.range[0]"], change["xaxis.range[1]"]);
    });
  });
  turn = drawing.catch(() => {}).then(() => new Promise((resolve) => setTimeout(resolve)));
  return drawing;
}

export function erase(element) {
  if (element.on) Plotly.purge(element);
}
