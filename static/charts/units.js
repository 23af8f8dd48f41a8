// Numbers with their units, and the ticks of a value axis.

const BINARY = ["", "Ki", "Mi", "Gi", "Ti", "Pi"];
const DECIMAL = ["", "k", "M", "G", "T", "P"];
const UNITS = {
  percent: { label: "%", symbol: "%" },
  bytes: { label: "bytes", symbol: " {}B", base: 1024 },
  "bytes/s": { label: "bytes/s", symbol: " {}B/s", base: 1000 },
  watts: { label: "watts", symbol: " {}W", base: 1000 },
  joules: { label: "joules", symbol: " {}J", base: 1000 },
  hertz: { label: "hertz", symbol: " {}Hz", base: 1000 },
  celsius: { label: "°C", symbol: " °C" },
  cores: { label: "cores", symbol: "" },
  seconds: { label: "seconds", symbol: " s" },
  "1/s": { label: "per second", symbol: "{}/s", base: 1000 },
  count: { label: "count", symbol: "{}", base: 1000 },
  state: { label: "", symbol: "" },
  none: { label: "", symbol: "{}", base: 1000 },
};

export const unitLabel = (unit) => UNITS[unit]?.label ?? unit;

/** The divisor and suffix that suit numbers of this size. */
function scaleFor(size, unit) {
  if (unit === "seconds" && size > 0 && size < 1) return size < 1e-3 ? [1e-6, " µs"] : [1e-3, " ms"];
  const { symbol, base } = UNITS[unit] ?? UNITS.none;
  // A step number or a count reads better in full while it is short.
  const plain = !base || size < (symbol === "{}" ? 1e5 : base);
  const power = plain ? 0 : Math.min(5, Math.floor(Math.log(size) / Math.log(base) + 1e-9));
  return [(base ?? 1) ** power, symbol.replace("{}", (base === 1024 ? BINARY : DECIMAL)[power])];
}

function digits(value, significant) {
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-3 || size >= 1e7)) {
    return Number(value.toPrecision(Math.min(significant, 3))).toExponential().replace("+", "");
  }
  return size >= 1000 && significant < 6 ? Math.round(value).toLocaleString("en-US") : String(Number(value.toPrecision(significant)));
}

export function formatValue(value, unit) {
  if (value === null || value === undefined) return "–";
  if (unit === "percent" && Math.abs(value) >= 0.1) return `${Number(value.toFixed(1))}%`;
  if (unit === "percent" && value > 0 && value < 1e-3) return "<0.001%";
  const [divisor, suffix] = scaleFor(Math.abs(value), unit);
  return digits(value / divisor, unit === "none" ? 4 : 3) + suffix;
}

function logAxis(low, high, unit) {
  const [from, to] = [Math.log10(low) - 0.03, Math.log10(high) + 0.03];
  if (to - from < 0.7) {
    const values = linearAxis(low, high, unit).values.filter((value) => value > 0);
    return { range: [from, to], values, labels: values.map((value) => formatValue(value, unit)) };
  }
  const stride = Math.ceil((to - from) / 5);
  const values = [];
  for (let power = Math.floor(from); power <= to; power += stride) {
    values.push(...(to - from < 2 ? [1, 2, 5] : [1]).map((factor) => factor * 10 ** power));
  }
  return { range: [from, to], values, labels: values.map((value) => formatValue(value, unit)) };
}

function linearAxis(low, high, unit, intervals = 4) {
  if (unit === "percent" && low >= 0 && high <= 100 && high > 50) [low, high] = [0, 100];
  // A smaller share would need exponents, and draws noise as if it mattered.
  if (unit === "percent" && low >= 0 && high > 0) high = Math.max(high, 0.01);
  if (high - low <= Math.abs(high) * 1e-9) {
    const margin = Math.abs(high) * 0.05;
    [low, high] = margin ? [low - margin, high + margin] : [0, 1];
  }
  const [divisor, suffix] = scaleFor(Math.max(Math.abs(low), Math.abs(high)), unit);
  const rough = (high - low) / divisor / intervals;
  const magnitude = 10 ** Math.floor(Math.log10(rough));
  const whole = (unit === "count" || unit === "state") && divisor === 1 && high >= 1;
  const factors = whole && magnitude < 10 ? [1, 2, 5, 10] : [1, 2, 2.5, 5, 10];
  const step = Math.max(whole ? 1 : 0, magnitude * factors.find((factor) => factor * magnitude >= rough * 0.999));
  const [first, last] = [Math.floor(low / divisor / step + 1e-9), Math.ceil(high / divisor / step - 1e-9)];
  const ticks = Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
  const padding = (last - first) * step * divisor * 0.025;
  return {
    range: [first * step * divisor - padding, last * step * divisor + padding],
    values: ticks.map((tick) => tick * divisor),
    labels: ticks.map((tick) => (tick === 0 && unit !== "percent" ? "0" : digits(tick, 6) + suffix)),
  };
}

/** `{range, values, labels}` for data from `low` to `high`. */
export function valueAxis(low, high, unit, { log = false, intervals = 4 } = {}) {
  if (!(low <= high)) [low, high] = log ? [1, 10] : [0, 1];
  if (log) return logAxis(low, high, unit);
  // Amounts start at zero. A temperature or a loss is read by its changes.
  const fromZero = unit !== "none" && unit !== "celsius";
  return linearAxis(fromZero ? Math.min(0, low) : low, unit === "state" ? Math.max(1, high) : high, unit, intervals);
}

export const plural = (count, noun) => `${count.toLocaleString("en-US")} ${noun}${count === 1 ? "" : "s"}`;
