// A panel as lines: which ones it has, and their Plotly figure. No user's text goes into Plotly.

import { axis, colours, translucent } from "./plot.js";
import { valueAxis } from "./units.js";

const AGGREGATES = ["mean", "min", "max", "total"];
const MOST_ENVELOPES = 16;
export const known = (value) => value !== null && value !== undefined;

function aggregates(panel) {
  const plain = panel.series.filter((series) => AGGREGATES.includes(series.name));
  const named = Object.fromEntries(plain.map((series) => [series.name, series]));
  return named.mean && named.min && named.max ? named : null;
}

const differs = (first, second) => first.some((value, column) => value !== second[column]);

/** Whether the panel can be read both per device and as a sum. */
export function hasTotal(panel) {
  const named = aggregates(panel);
  return Boolean(named?.total) && differs(named.total.values, named.mean.values);
}

/** The node with which every name begins, and which then need not be repeated. */
function sharedNode(series) {
  const node = series[0]?.labels?.node && series[0].name.split(" ")[0];
  return node && series.every((one) => one.name.startsWith(`${node} `)) ? node : "";
}

/** The lines to draw, each `{name, values, colour, role, ...}`; a `band` has `lows` and `peaks`. */
export function linesOf(panel, { total }) {
  const { series: palette, limit } = colours();
  const named = aggregates(panel);
  const lines = [];
  if (named && total && named.total) {
    lines.push({ ...named.total, role: "main", colour: palette[0] });
  } else if (named) {
    const spread = differs(named.min.values, named.max.values);
    lines.push({ ...named.mean, role: "main", colour: palette[0], ...(spread && { peaks: null }) });
    const peaks = named.max.peaks ?? named.max.values;
    const name = named.max.peaks ? "min–peak" : "min–max";
    if (spread) lines.push({ name, role: "band", colour: palette[0], lows: named.min.values, peaks });
  }
  const others = panel.series.filter((series) => !named || named[series.name] !== series);
  // Beside a sum one device's line would lie flat, but its bars show whose the errors were.
  const outliers = total && panel.style !== "bars" ? [] : (panel.outliers ?? []);
  [...others, ...outliers].forEach((series, index) => {
    const position = index + (named ? 1 : 0);
    const role = index >= others.length ? "outlier" : series.axis === "right" ? "overlay" : "line";
    const colour = role === "overlay" ? limit : palette[position % palette.length];
    lines.push({ ...series, ...(role === "outlier" && { peaks: null }), role, colour, dashed: series.dashed || Math.floor(position / palette.length) % 2 === 1 });
  });
  if (panel.limit && !total) {
    lines.push({ name: "limit", ...panel.limit, role: "limit", colour: limit, dashed: true, peaks: null });
  }
  const node = named ? "" : sharedNode(others);
  return lines.map((line) => ({ unit: panel.unit, ...line, fullName: line.name, name: node ? line.name.replace(`${node} `, "") : line.name }));
}

/** One closed shape per unbroken run: Plotly's own fill between lines bridges gaps. */
function envelope(times, lows, highs, colour, opacity) {
  const [x, y] = [[], []];
  let run = [];
  for (let column = 0; column <= times.length; column++) {
    if (known(lows[column]) && known(highs[column])) {
      run.push(column);
    } else if (run.length) {
      for (const at of run) x.push(times[at]), y.push(highs[at]);
      for (const at of run.reverse()) x.push(times[at]), y.push(lows[at]);
      x.push(null), y.push(null);
      run = [];
    }
  }
  const line = { width: 0.75, color: translucent(colour, opacity * 1.6) };
  return { x, y, mode: "lines", fill: "toself", fillcolor: translucent(colour, opacity), line };
}

function stroke(times, line, panel, crowded) {
  const { values, colour } = line;
  const width = line.role === "main" ? 1.6 : crowded || line.role !== "line" ? 1.1 : 1.5;
  const shape = panel.style === "step" ? "vh" : "linear";
  const traces = [{ x: times, y: values, mode: "lines", opacity: line.role === "overlay" ? 0.55 : 1, line: { color: colour, width, shape, dash: line.dashed ? "4px,3px" : "solid" } }];
  // A sample between two gaps has no line to show it.
  const alone = times.flatMap((_, at) => (known(values[at]) && !known(values[at - 1]) && !known(values[at + 1]) ? [at] : []));
  if (alone.length) {
    traces.push({ x: alone.map((at) => times[at]), y: alone.map((at) => values[at]), mode: "markers", cliponaxis: false, marker: { color: colour, size: 4 } });
  }
  return traces;
}

function bars(times, line, step, thinnest) {
  const columns = times.flatMap((_, at) => (line.values[at] ? [at] : []));
  const zeros = line.values.map((value) => (known(value) ? 0 : null));
  return [
    // Zero is drawn, so that "none" and "not known" differ.
    { x: times, y: zeros, mode: "lines", line: { color: line.colour, width: 1 }, visible: line.role !== "outlier" },
    {
      type: "bar",
      x: columns.map((at) => times[at] - step / 2),
      y: columns.map((at) => line.values[at]),
      width: Math.max(step * 0.85, thinnest),
      marker: { color: line.colour },
    },
  ];
}

function axisFor(lines, unit, log, height) {
  let [low, high] = [Infinity, -Infinity];
  for (const values of lines.flatMap((line) => [line.values, line.lows, line.peaks])) {
    for (const value of values ?? []) {
      if (!known(value) || (log && value <= 0)) continue;
      if (value < low) low = value;
      if (value > high) high = value;
    }
  }
  return valueAxis(low, high, unit, { log, intervals: height < 130 ? 2 : 4 });
}

export function lineFigure(layout, { panel, timestamps: columns, step }, lines) {
  const [start, end] = layout.xaxis.range;
  // The newest column reaches past the range, and its value must not fall off the chart.
  const timestamps = columns.map((time) => Math.min(time, end));
  const [behind, front] = [[], []];
  for (const line of lines) {
    const side = line.role === "overlay" ? { yaxis: "y2" } : {};
    if ((line.peaks || line.lows) && (line.role === "band" || lines.length <= MOST_ENVELOPES)) {
      const opacity = lines.length > 4 && line.role !== "band" ? 0.08 : 0.16;
      behind.push({ ...envelope(timestamps, line.lows ?? line.values, line.peaks ?? line.values, line.colour, opacity), ...side });
    } else if (line.peaks) {
      behind.push({ x: timestamps, y: line.peaks, mode: "lines", line: { color: translucent(line.colour, 0.3), width: 0.75 }, ...side });
    }
    if (line.role === "band") continue;
    const asBars = panel.style === "bars" && line.role !== "limit";
    const traces = asBars ? bars(timestamps, line, step, (end - start) / 160) : stroke(timestamps, line, panel, lines.length > 4);
    // The first line lies on top. A sum's bars lie under those of its parts.
    front[asBars ? "push" : "unshift"](...traces.map((trace) => ({ ...trace, ...side })));
  }
  const overlays = lines.filter((line) => line.role === "overlay");
  const own = lines.filter((line) => line.role !== "overlay");
  layout.barmode = "overlay";
  layout.yaxis = axis(axisFor(own, panel.unit, panel.log, layout.height), panel.log ? { type: "log" } : {});
  if (overlays.length) {
    layout.yaxis2 = axis(axisFor(overlays, overlays[0].unit, false, layout.height), { overlaying: "y", side: "right", showgrid: false });
  }
  return { traces: [...behind, ...front], layout };
}
