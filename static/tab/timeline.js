// The Anomalies category's events: a lane for each kind found, what else was checked, and a table.

import { track } from "../charts/crosshair.js";
import { el, fill, icon } from "../charts/dom.js";
import { clustered, eventPlace, eventsNear, percentAlong, worst } from "../charts/marks.js";
import { formatTime, timeTicks } from "../charts/time.js";
import { plural } from "../charts/units.js";
import * as view from "../charts/view.js";

const FIRST_ROWS = 6;
const MORE_ROWS = 50;
const AROUND_SECONDS = 600;
const TONES = { info: "tv-quiet", warning: "tv-warn", critical: "tv-bad" };

function checkList(checks, state, heading, symbol) {
  const chips = checks
    .filter((check) => check.state === state)
    .map((check) => el("span", { class: "timeline-check", "data-state": state, "data-kind": check.kind }, icon(symbol), check.title));
  return chips.length > 0 && [el("dt", {}, heading), el("dd", {}, chips)];
}

function lane({ kind, title, events, count }, window) {
  const marks = clustered(events, window).map((group) =>
    el("i", { "data-severity": worst(group), style: { left: percentAlong(group[0].at, window) } }));
  return el("div", { class: "timeline-lane", "data-kind": kind },
    el("span", {}, el("span", {}, title), el("span", { class: `tv-badge ${TONES[worst(events)]}` }, count.toLocaleString("en-US"))),
    el("div", { class: "timeline-track" }, marks));
}

function row(event, title, board) {
  const url = board.placeUrl(event);
  const zoom = () => view.zoom(event.at - AROUND_SECONDS, Math.min(event.at + AROUND_SECONDS, Date.now() / 1000));
  return el("tr", {},
    el("td", {}, el("button", { type: "button", title: "Zoom to this event", click: zoom }, formatTime(event.at, view.zone()))),
    el("td", {}, el("span", { class: `tv-status ${TONES[worst([event])]}` }, event.kind === "xid" ? `Xid ${event.code}` : title),
      event.cause && el("span", { class: "tv-badge ms-2", title: `This points at the ${event.cause}` }, event.cause)),
    el("td", {}, eventPlace(event) || "–"),
    el("td", {}, event.pod ? el("a", { href: url, "data-keep-range": Boolean(url) }, event.pod) : "–"),
    el("td", { class: "timeline-what" }, event.message));
}

export function mountTimeline(element, board) {
  const parts = Object.fromEntries([...element.querySelectorAll("[data-part]")].map((part) => [part.dataset.part, part]));
  let reply = null;
  let lanes = [];
  let window = null;
  let rowCount = FIRST_ROWS;

  function drawLanes() {
    if (!reply) return;
    const times = reply.results.map((event) => event.at);
    // The fault that ends a task is scraped just after it, so an event may lie past the range.
    const shown = view.shownWindow();
    window = shown && lanes.length ? [Math.min(shown[0], ...times), Math.max(shown[1], ...times)] : null;
    parts.plot.hidden = !window;
    if (!window) return;
    fill(parts.lanes, lanes.map((found) => lane(found, window)));
    const ticks = timeTicks(...window, Math.max(2, parts.ticks.clientWidth / 70), view.zone());
    fill(parts.ticks, ticks.values.map((time, index) => el("span", { style: { left: percentAlong(time, window) } }, ticks.labels[index])));
  }

  function draw() {
    if (!reply) return;
    const { results: events, checks = [], error, next, incomplete } = reply;
    const titles = new Map(checks.map(({ kind, title }) => [kind, title]));
    for (const { kind } of events) if (!titles.has(kind)) titles.set(kind, kind[0].toUpperCase() + kind.slice(1).replaceAll("-", " "));
    lanes = [...titles]
      .map(([kind, title]) => ({ kind, title, events: events.filter((event) => event.kind === kind) }))
      .map((found) => ({ ...found, count: Math.max(found.events.length, checks.find((check) => check.kind === found.kind)?.count ?? 0) }))
      .filter((found) => found.count);
    const total = lanes.reduce((sum, found) => sum + found.count, 0);
    const checked = checks.some((check) => check.state !== "not-collected");
    parts.summary.textContent = error ? `Unknown. ${error}`
      : total ? `${plural(total, "event")} in this range${next ? `; ${events.length.toLocaleString("en-US")} are shown, so zoom in for the rest` : ""}`
      : checked ? "None found in this range" : "Nothing could be checked in this range";
    if (incomplete) parts.summary.append(`. ${incomplete}`);
    fill(parts.checks, checkList(checks, "clear", "Checked, none found", "circle-check"), checkList(checks, "not-collected", "Not collected", "circle-dashed"));
    const newest = events.toSorted((a, b) => b.at - a.at).slice(0, rowCount);
    fill(parts.rows, newest.map((event) => row(event, titles.get(event.kind), board)));
    parts.table.hidden = !events.length;
    parts.more.hidden = events.length <= rowCount;
    parts.more.firstElementChild.textContent = `Show ${Math.min(MORE_ROWS, events.length - rowCount)} earlier`;
    element.dataset.state = "ready";
    drawLanes();
  }

  const near = (time) => eventsNear(reply.results, time, window);
  track({
    element: parts.plot,
    area: parts.area,
    window: () => window,
    stride: () => ({ across: 1 / 120, down: 0 }),
    showCursor(time) {
      parts.cursor.hidden = time === null || !window;
      if (!parts.cursor.hidden) parts.cursor.style.left = percentAlong(time, window);
    },
    describe: (time) => [
      el("header", {}, formatTime(near(time)[0]?.at ?? time, view.zone())),
      near(time).slice(0, 6).map((event) => el("p", { "data-severity": worst([event]) }, el("b", {}, eventPlace(event)), " ", event.message)),
      near(time).length > 6 && el("p", {}, plural(near(time).length - 6, "more event")),
    ],
    choose(time) {
      const reach = (window[1] - window[0]) / 20;
      if (near(time).length) view.zoom(time - reach, time + reach);
    },
  });
  parts.more.firstElementChild.addEventListener("click", () => {
    rowCount += MORE_ROWS;
    draw();
  });
  board.element.addEventListener("board:events", ({ detail }) => {
    if (JSON.stringify(detail) === JSON.stringify(reply)) return;
    reply = detail;
    draw();
  });
  view.on("window", drawLanes);
  view.on("zone", draw);
  addEventListener("resize", drawLanes);
}
