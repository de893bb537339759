// The page's loop: when the address, the log or the time changes, draw the timeline and the view.

import { adjust, href, onRoute, route } from "./address.js";
import { ask, era, log } from "./api.js";
import { byId, fill, h } from "./dom.js";
import { number } from "./format.js";
import "./keyboard.js";
import { failure } from "./parts.js";
import { clicks, keepingPlace, unpressed } from "./place.js";
import { offset, pinPoints, showPoint } from "./point.js";
import "./theme.js";
import { loadTimeline, showCursor } from "./timeline.js";
import { reopened } from "./tree.js";
import { update } from "./update.js";
import { TABS, viewOf } from "./views/index.js";

const POLL_MS = 500;
const SLOW_MS = 600;
const AGED_MS = 2000; // keys expire, leases run out and processes die without an event

let drawing = null; // the view that is being fetched
let drawn = {};
let refreshed = { time: -Infinity };
let timelineProblem = null; // on a damaged log, the views that can be drawn still are

/** One request at a time for a view: while scrubbing, only the latest point is asked for next. */
async function draw(wasAsked = true) {
  const view = viewOf(route.view);
  drawFrame(view);
  if (wasAsked) byId("view").ariaBusy = true;
  if (drawing?.view === view) {
    drawing.isStale = true;
    drawing.wasAsked ||= wasAsked;
    return;
  }
  const own = (drawing = { view, wasAsked, isStale: false });
  const dim = () => drawing === own && own.wasAsked && byId("view").classList.add("slow");
  const dimming = setTimeout(dim, SLOW_MS);
  await pinPoints();
  const [{ params }, clicksBefore] = [route, clicks];
  const [content] = await Promise.all([contentOf(view, params), showPoint()]);
  clearTimeout(dimming);
  await unpressed();
  if (drawing !== own) return;
  drawing = null;
  if (!content || clicks !== clicksBefore || view !== viewOf(route.view)) return draw(own.wasAsked);
  show(content, params, own.wasAsked);
  if (own.isStale) draw(own.wasAsked);
  else byId("view").ariaBusy = false;
}

function show(content, { id, key, find, start, until }, wasAsked) {
  const subject = [route.view, id, key, find, start, until].join();
  const how = { isSame: subject === drawn.subject, wasAsked };
  byId("view").classList.remove("slow");
  keepingPlace(byId("view"), how, () => update(byId("view"), h("div", content)));
  drawn.subject = subject;
}

/** Null if the address had to change. */
async function contentOf(view, params) {
  try {
    const content = await view.render(params);
    await reopened();
    return content;
  } catch (error) {
    if (error.kind !== "NoSuchPageError" || !params.start) return failure(error);
    adjust({ start: null });
    return null;
  }
}

function drawFrame(view) {
  document.title = `${view.title} · eventstore`;
  for (const tab of byId("tabs").children) {
    tab.href = href(tab.dataset.view);
    tab.ariaCurrent = tab.dataset.view === (view.tab ?? route.view) ? "page" : null;
  }
  const toolbar = byId("toolbar");
  const isSame = view === drawn.view;
  const isPresent = route.params.at && !view.hasPast;
  const note = isPresent && h("span.badge.warn.present", `As it is now, not at #${number(offset())}`);
  const extract = log.is_extract && h("span.badge.warn", "An extract: what was left out is absent");
  if (!(isSame && toolbar.querySelector("input:focus, select:focus"))) {
    const own = view.toolbar?.(route.params);
    const controls = h("div", { "data-key": route.view }, own, note, extract);
    if (!isSame) fill(toolbar);
    keepingPlace(toolbar, { isSame }, () => update(toolbar, controls));
  }
  drawn.view = view;
  showCursor();
}

async function refresh() {
  Object.assign(log, await ask("about"));
  if (byId("location").title !== log.location)
    fill(byId("location"), h("bdi", log.location)).title = log.location;
  const isFirst = refreshed.era === undefined;
  const isNewEra = era() !== refreshed.era; // which changes the past too
  const hasGrown = log.head !== refreshed.head;
  if (!isNewEra && !hasGrown && performance.now() - refreshed.time < AGED_MS) return;
  refreshed = { era: era(), head: log.head, time: performance.now() };
  await unpressed();
  if (isNewEra || hasGrown || log.marks?.sessions.some((it) => it.last === null))
    timelineProblem = await loadTimeline().catch((error) => error.message);
  const view = viewOf(route.view);
  const isPresent = !route.params.at || !view.hasPast;
  // What a view of the past offers to undo depends on the present.
  if (isNewEra || (!view.isCostly && (isPresent || hasGrown))) await draw(isFirst);
  else await showPoint();
}

const report = (problem) => update(byId("problem"), h("p", problem));

/** Polls less often when answers are slow, so that a busy log never saturates the server. */
async function follow() {
  const started = performance.now();
  try {
    if (!document.hidden || !log.location) await refresh();
    report(timelineProblem);
    byId("live").disabled = false;
  } catch (error) {
    report(error.message);
    byId("live").disabled = true;
    refreshed.era = null;
    if (error.kind === "StoreNotFoundError") show(failure(error), {}, false);
  }
  setTimeout(follow, Math.max(POLL_MS, 3 * (performance.now() - started)));
}

fill(
  byId("tabs"),
  TABS.map((name) => h("a", { "data-view": name }, viewOf(name).title)),
);
onRoute(() => draw());
follow();
