// The page's loop: when the address or the log changes, draw the timeline and the view.

import { href, onRoute, route } from "./address.js";
import { ask, log } from "./api.js";
import { byId, fill, h } from "./dom.js";
import "./keyboard.js";
import { failure } from "./parts.js";
import { keepingPlace, update } from "./place.js";
import { showPoint } from "./point.js";
import "./theme.js";
import { loadTimeline, showCursor } from "./timeline.js";
import { reopened } from "./tree.js";
import { TABS, viewOf } from "./views/index.js";

const POLL_MS = 500;
const SLOW_MS = 600;

let drawing = null; // the view that is being fetched
let drawn = {};
let timelineProblem = null; // on a damaged log, the views that can be drawn still are

/** One request at a time for a view: while scrubbing, only the latest point is asked for next. */
async function draw() {
  const view = viewOf(route.view);
  drawFrame(view);
  if (drawing?.view === view) {
    drawing.isStale = true;
    return;
  }
  const own = (drawing = { view, isStale: false });
  const { params } = route;
  byId("view").ariaBusy = true;
  const dimming = setTimeout(() => drawing === own && byId("view").classList.add("slow"), SLOW_MS);
  const [content] = await Promise.all([contentOf(view, params), showPoint()]);
  clearTimeout(dimming);
  if (drawing !== own) return;
  byId("view").classList.remove("slow");
  const subject = [route.view, params.id, params.key, params.find, params.start, params.until].join();
  keepingPlace(byId("view"), subject === drawn.subject, () => update(byId("view"), [content]));
  drawn.subject = subject;
  drawing = null;
  if (own.isStale) draw();
  else byId("view").ariaBusy = false;
}

async function contentOf(view, params) {
  try {
    const content = await view.render(params);
    await reopened();
    return content;
  } catch (error) {
    return failure(error);
  }
}

function drawFrame(view) {
  document.title = `${view.title} · eventstore`;
  for (const tab of byId("tabs").children) {
    tab.href = href(tab.dataset.view);
    tab.ariaCurrent = tab.dataset.view === (view.tab ?? route.view) ? "page" : null;
  }
  const toolbar = byId("toolbar");
  const isTyping = toolbar.querySelector("input:focus, select:focus") && view === drawn.view;
  if (!isTyping)
    keepingPlace(toolbar, view === drawn.view, () => fill(toolbar, view.toolbar?.(route.params)));
  drawn.view = view;
  showCursor();
}

async function refresh() {
  const before = log.head;
  const isFirst = !log.location;
  Object.assign(log, await ask("about"));
  fill(byId("location"), h("bdi", log.location)).title = log.location;
  if (!isFirst && log.head === before) return;
  timelineProblem = await loadTimeline().catch((error) => error.message);
  const isFollowing = !route.params.at && getSelection().isCollapsed;
  const isOutdated = isFollowing || log.removal > before; // a removal changes the past too
  if (isFirst || (isOutdated && !viewOf(route.view).isCostly)) await draw();
  else await showPoint();
}

/** Polls less often when answers are slow, so that a busy log never saturates the server. */
async function follow() {
  const started = performance.now();
  try {
    if (!document.hidden || !log.location) await refresh();
    fill(byId("problem"), timelineProblem);
  } catch (error) {
    fill(byId("problem"), error.message);
  }
  setTimeout(follow, Math.max(POLL_MS, 3 * (performance.now() - started)));
}

fill(
  byId("tabs"),
  TABS.map((name) => h("a", { "data-view": name }, viewOf(name).title)),
);
onRoute(draw);
follow();
