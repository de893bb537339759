// The timeline. Its axis is the offset, so that every event can be reached however close in time.

import { href, route } from "./address.js";
import { ask, log } from "./api.js";
import { byId, fill, h, svg } from "./dom.js";
import { clock, number, tone, when } from "./format.js";
import { moveTo, offset, range } from "./point.js";
import { findRestores, restores } from "./restores.js";
import { update } from "./update.js";

const MARGIN = 16;
const [BAND_HEIGHT, MARKS_Y, BARS_TOP, BASE_Y] = [18, 28, 36, 68];
const CHARACTER_WIDTH = 6;

const element = byId("timeline");
const [picture, cursor] = [svg("g"), svg("g")];
element.append(picture, cursor);

let width = element.clientWidth;
let askedFor = "";

function x(at) {
  const { low, high } = log.marks;
  const share = (Math.max(low, Math.min(high, at)) - low) / Math.max(high - low, 1);
  return MARGIN + share * (width - 2 * MARGIN);
}

function offsetUnder({ clientX }) {
  const { low, high } = log.marks;
  const share = (clientX - element.getBoundingClientRect().left - MARGIN) / (width - 2 * MARGIN);
  return low + Math.ceil(Math.max(0, Math.min(1, share)) * (high - low));
}

export async function loadTimeline() {
  const [low, high] = range();
  const own = (askedFor = `${low}-${high}`);
  const marks = await ask("timeline", { low, high });
  if (own !== askedFor) return;
  log.marks = marks;
  const options = marks.checkpoints.map(({ id }) => h("option", { value: id }));
  update(byId("checkpoints"), h("datalist", options));
  findRestores(low, high, paint).catch(console.warn);
  paint();
}

function paint() {
  if (!log.marks) return;
  const { bars, sessions, checkpoints, low, high } = log.marks;
  const tallest = Math.log2(2 + Math.max(...bars.map((it) => it.size_bytes), 1000));
  const arrows = [...restores].filter(([at]) => at > low && at <= high).slice(0, 200);
  const drawing = svg(
    "g",
    svg("line.axis", { x1: MARGIN, x2: width - MARGIN, y1: BASE_Y + 0.5, y2: BASE_Y + 0.5 }),
    sessions.toReversed().map(band),
    bars.map((it) => bar(it, tallest)),
    arrows.map(arrow),
    checkpoints.map(diamond),
    ticks(bars),
  );
  update(picture, drawing);
  showCursor();
}

function bar({ after, until, kind, size_bytes }, tallest) {
  const height = kind
    ? 2 + (BASE_Y - BARS_TOP - 2) * (Math.log2(2 + size_bytes) / tallest) ** 2
    : 2;
  const span = x(until) - x(after);
  const thickness = Math.max(Math.min(span * 0.75, 14), 0.5);
  const left = x(after) + (span - thickness) / 2;
  return svg("rect.bar", {
    "data-kind": kind ?? "hole",
    x: left,
    y: BASE_Y - height,
    width: thickness,
    height,
    rx: 1,
  });
}

function band({ id, task, result, start, end, last }) {
  const left = x(start - 1);
  const span = Math.max(x(last ?? log.head) - left - 1, 2);
  const room = Math.floor((span - 12) / CHARACTER_WIDTH);
  const words = tone(result) === "bad" ? `✕ ${task}` : task;
  const label = words.length > room ? `${words.slice(0, room - 1)}…` : words;
  return svg(
    "a.band",
    { href: href("session", { id, at: end }), class: tone(result ?? "open"), tabindex: -1 },
    svg("title", `Session: ${task} → ${result ?? "not ended"}`),
    svg("rect", { x: left, y: 0, width: span, height: BAND_HEIGHT, rx: 3 }),
    room > 5 && svg("text", { x: left + 7, y: 13 }, label),
  );
}

function diamond({ id, offset }, n, all) {
  return svg(
    "g.checkpoint",
    { "data-offset": offset },
    svg("title", `Checkpoint ${id}, at offset ${number(offset)}`),
    svg("path", { d: `M${x(offset)} ${BASE_Y}V${MARKS_Y + 3}l-4-4l4-4l4 4l-4 4` }),
    x(offset) - x(all[n - 1]?.offset ?? 0) > 120 &&
      svg("text", { x: x(offset) - 9, y: MARKS_Y + 2 }, "checkpoint"),
  );
}

function arrow([at, source]) {
  const [from, to] = [x(at), Math.min(x(source) + 7, x(at) - 6)];
  return svg(
    "g.restore",
    { "data-offset": at },
    svg("title", `Restore at offset ${number(at)}, back to ${number(source)}`),
    svg("path", { d: `M${from} ${BASE_Y}V${MARKS_Y + 4}q0-5-5-5H${to}m5-3.5l-5 3.5l5 3.5` }),
    from - to > 90 && svg("text", { x: (from + to) / 2, y: MARKS_Y + 2 }, "restored"),
  );
}

function ticks(bars) {
  if (!bars.length) return null;
  const span = new Date(bars.at(-1).time) - new Date(bars[0].time);
  const stamp = (time) =>
    span > 86_400_000 ? when(time).slice(0, 16) : clock(time, span < 10_000);
  const every = Math.ceil(bars.length / Math.max(Math.floor(width / 190), 1));
  const chosen = bars.filter((it, n) => n % every === 0 && x(it.after) < width - 150);
  return chosen.map(({ after, until, time }) =>
    svg(
      "text.tick",
      { x: x(after), y: BASE_Y + 13 },
      svg("tspan", `#${number(until)} `),
      stamp(time),
    ),
  );
}

export function showCursor() {
  if (!log.marks) return;
  if (range().join("-") !== askedFor) loadTimeline().catch(console.warn);
  const at = x(offset());
  const from =
    route.view === "compare" && log.comparedFrom !== undefined ? x(log.comparedFrom) : null;
  const shade = (name, left, right) =>
    svg(`rect.${name}`, {
      x: left,
      y: BAND_HEIGHT + 2,
      width: right - left,
      height: BASE_Y - BAND_HEIGHT - 2,
    });
  const needle = (left) => [
    svg("line.needle", { x1: left, x2: left, y1: BAND_HEIGHT + 2, y2: BASE_Y }),
    svg("circle.knob", { cx: left, cy: BASE_Y, r: 5 }),
  ];
  fill(
    cursor,
    shade("future", at, width - MARGIN),
    from !== null && [shade("compared", Math.min(from, at), Math.max(from, at)), needle(from)],
    needle(at),
  );
  element.ariaValueMax = log.head;
  element.ariaValueNow = offset();
}

element.addEventListener("pointerdown", (event) => {
  if (event.button || !log.marks || event.target.closest("a")) return;
  element.setPointerCapture(event.pointerId);
  const mark = event.target.closest("[data-offset]");
  moveTo(mark ? Number(mark.dataset.offset) : offsetUnder(event));
});

element.addEventListener("pointermove", (event) => {
  if (!element.hasPointerCapture(event.pointerId)) return;
  if (offsetUnder(event) !== offset()) moveTo(offsetUnder(event));
});

addEventListener("pointresolved", showCursor);

new ResizeObserver(() => {
  width = element.clientWidth;
  paint();
}).observe(element);
