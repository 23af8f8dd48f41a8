// Times are Unix seconds everywhere; only here do they meet a time zone.

const SECONDS = { s: 1, m: 60, h: 3600, d: 86400, w: 604800 };
const MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
const TICK_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200]
  .concat([1, 2, 4, 7, 14, 28, 56, 112, 364].map((days) => days * 86400));
const formats = new Map();

export const browserZone = Intl.DateTimeFormat().resolvedOptions().timeZone;

/** Seconds in "30s" or "2h", or NaN. */
export function parseDuration(text) {
  const match = /^(\d+)([smhdw])$/.exec(text ?? "");
  return match ? match[1] * SECONDS[match[2]] : NaN;
}

/** Unix seconds from any form that the API takes, or NaN. */
export function parseTime(value) {
  if (typeof value === "number") return value;
  if (!value) return NaN;
  if (value === "now") return Date.now() / 1000;
  if (value.startsWith("now-")) return Date.now() / 1000 - parseDuration(value.slice(4));
  return /^\d+(\.\d+)?$/.test(value) ? Number(value) : Date.parse(value) / 1000;
}

function format(zone) {
  if (!formats.has(zone)) {
    const fields = ["year", "month", "day", "hour", "minute", "second"].map((field) => [field, "numeric"]);
    formats.set(zone, new Intl.DateTimeFormat("en-US", { timeZone: zone, hourCycle: "h23", ...Object.fromEntries(fields) }));
  }
  return formats.get(zone);
}

export function isZone(zone) {
  try {
    return Boolean(zone && format(zone));
  } catch {
    return false;
  }
}

function offset(time, zone) {
  const whole = Math.floor(time);
  const [month, day, year, hour, minute, second] = format(zone).format(whole * 1000).match(/\d+/g);
  return Date.UTC(year, month - 1, day, hour, minute, second) / 1000 - whole;
}

/** What the zone's clocks show at `time`, as "2026-09-21T14:20:00". */
export function toWallClock(time, zone) {
  return new Date((Math.floor(time) + offset(time, zone)) * 1000).toISOString().slice(0, 19);
}

function fromWallSeconds(wall, zone) {
  return wall - offset(wall - offset(wall, zone), zone);
}

export function fromWallClock(text, zone) {
  const wall = Date.parse(`${text}Z`) / 1000;
  return Number.isNaN(wall) ? NaN : fromWallSeconds(wall, zone);
}

const dayOf = (wall) => `${MONTHS[wall.slice(5, 7) - 1]} ${Number(wall.slice(8, 10))}`;

export function formatTime(time, zone, { seconds = true } = {}) {
  const wall = toWallClock(time, zone);
  const year = wall.startsWith(new Date().getFullYear()) ? "" : ` ${wall.slice(0, 4)}`;
  return `${dayOf(wall)}${year}, ${wall.slice(11, seconds ? 19 : 16)}`;
}

export function formatSpan(start, end, zone) {
  const [from, to] = [start, end].map((time) => formatTime(time, zone, { seconds: end - start < 1800 }));
  const [day, clock] = to.split(", ");
  return `${from} – ${from.startsWith(`${day},`) ? clock : to}`;
}

export function formatDuration(seconds) {
  let rest = Math.round(Math.abs(seconds));
  const parts = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]].flatMap(([name, size]) => {
    const count = Math.floor(rest / size);
    rest -= count * size;
    return count ? [`${count} ${name}`] : [];
  });
  return (seconds < 0 ? "−" : "") + (parts.slice(0, 2).join(" ") || "0 s");
}

/** At most `most` round times with their labels. Without a zone they are times since a start. */
export function timeTicks(start, end, most, zone) {
  const step = TICK_SECONDS.find((size) => (end - start) / size <= most) ?? Math.ceil((end - start) / most / 86400) * 86400;
  const shift = zone ? offset(start, zone) : 0;
  const ticks = new Map();
  for (let wall = Math.ceil((start + shift) / step) * step; wall <= end + shift + 3600; wall += step) {
    // Long steps follow the zone's clocks through a daylight saving change.
    const time = zone && step > 3600 ? fromWallSeconds(wall, zone) : wall - shift;
    if (time < start || time > end) continue;
    const clock = zone && toWallClock(time, zone);
    if (!zone) ticks.set(time, formatDuration(time));
    else ticks.set(time, clock.endsWith("T00:00:00") ? dayOf(clock) : clock.slice(11, step < 60 ? 19 : 16));
  }
  return { values: [...ticks.keys()], labels: [...ticks.values()] };
}
