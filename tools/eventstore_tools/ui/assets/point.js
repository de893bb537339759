// The point that the page shows: moving it, and the controls above the timeline.

import { adjust, go, href, route } from "./address.js";
import { ask, log } from "./api.js";
import { byId, h } from "./dom.js";
import { clock, number, when } from "./format.js";
import { update } from "./update.js";
import { viewOf } from "./views/index.js";

const NARROWEST_ZOOM = 20;

let resolved = 0; // the offset of the last point that could be shown

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

export function offset() {
  const { at } = route.params;
  if (!at) return log.head;
  return /^\d+$/.test(at) ? Math.min(Number(at), log.head) : resolved;
}

/** Show a point; null is the end, followed live. A view that has no past gives way to the state. */
export function moveTo(point) {
  const at = typeof point === "number" ? String(clamp(point, 0, log.head)) : point;
  const [low, high] = range();
  const isOutside = at === null || Number(at) < low || Number(at) > high;
  const zoom =
    route.params.zoom && isOutside ? zoomed(Number(at ?? log.head), high - low) : route.params.zoom;
  const paging = viewOf(route.view).pagesToPoint && { start: null };
  if (viewOf(route.view).hasPast || at === null) adjust({ at, zoom, step: null, until: null, ...paging });
  else go(href("state", { at, zoom }));
}

export async function moveToChange(back) {
  moveTo((await ask("next-change", { at: offset(), back: back || null })).offset);
}

/** The offsets that the timeline spans. Its end follows the head if it is left out. */
export function range() {
  const [, low, high] = route.params.zoom?.match(/^(\d+)-(\d*)$/) ?? [];
  const end = high ? Math.min(Number(high), log.head) : log.head;
  return [Math.min(Number(low ?? 0), end), end];
}

function zoomed(centre, span) {
  if (span >= log.head) return null;
  const low = clamp(centre - Math.floor(span / 2), 0, log.head - span);
  return `${low}-${low + span < log.head ? low + span : ""}`;
}

export function zoomBy(factor) {
  const [low, high] = range();
  adjust({ zoom: zoomed(offset(), Math.max(Math.round((high - low) / factor), NARROWEST_ZOOM)) });
}

/** A time drifts and a checkpoint is dropped, so the address keeps the offset that it names now. */
export async function pinPoints() {
  for (const name of ["at", "from"]) {
    const given = route.params[name];
    if (!given || /^\d+$/.test(given)) continue;
    const point = await ask("point", { at: given, near: resolved }).catch(() => null);
    if (point && route.params[name] === given) adjust({ [name]: String(point.offset) });
  }
}

export async function showPoint() {
  const { at } = route.params;
  byId("live").ariaPressed = !at;
  update(byId("head"), h("span", `of ${number(log.head)}`));
  const point = await ask("point", { at }).catch(() => null);
  resolved = point?.offset ?? resolved;
  if (document.activeElement !== byId("point")) byId("point").value = point?.offset ?? at ?? "";
  update(byId("readout"), h("span", point && describe(point)));
  dispatchEvent(new Event("pointresolved"));
}

function describe({ offset, time, event }) {
  if (!offset) return h("span.dim", "Before the first event");
  const stamp = h("time", `${when(time).slice(0, 10)} ${clock(time, true)}`);
  if (!event) return [stamp, h("span.dim", "This event was pruned or erased")];
  const link = { href: href("events", { event: offset }), "data-kind": event.kind };
  return [stamp, h("a.dot", link, event.type), h("span.dim.mono", event.stream)];
}

byId("back").addEventListener("click", () => moveTo(offset() - 1));
byId("forward").addEventListener("click", () => moveTo(offset() + 1));
byId("live").addEventListener("click", () => moveTo(route.params.at ? null : log.head));
byId("zoom-in").addEventListener("click", () => zoomBy(4));
byId("zoom-out").addEventListener("click", () => zoomBy(1 / 4));
byId("point").addEventListener("focus", ({ target }) => target.select());
byId("point").addEventListener("change", ({ target }) => {
  byId("timeline").focus();
  moveTo(target.value.trim() || null);
});
