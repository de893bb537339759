// Numbers, sizes and times as people read them.

export const number = (value) => String(value).replace(/\B(?=(\d{3})+$)/g, ",");

export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), 3);
  return power
    ? `${(bytes / 1000 ** power).toFixed(1)} ${["kB", "MB", "GB"][power - 1]}`
    : `${bytes} B`;
}

function utc(time) {
  const date = new Date(time);
  return Number.isNaN(date.getTime()) ? String(time) : date.toISOString().replace("T", " ");
}

export const when = (time) => utc(time).slice(0, 19);

export const clock = (time, precise = false) => utc(time).slice(11, precise ? 23 : 19);

export function duration(from, to) {
  const seconds = (new Date(to) - new Date(from)) / 1000;
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

const TONES = new Map([
  ...["success", "completed"].map((word) => [word, "good"]),
  ...["failure", "failed", "error", "interrupted", "stalled"].map((word) => [word, "bad"]),
  ["blocked", "warn"],
  ...["open", "running"].map((word) => [word, "busy"]),
]);

/** The colour of a result or a status. */
export const tone = (word) => TONES.get(word) ?? "plain";
