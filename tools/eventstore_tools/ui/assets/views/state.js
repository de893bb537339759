// The keys at a point, and the changes around it.

import { here, href } from "../address.js";
import { ask, log } from "../api.js";
import { moreOf, step } from "../changes.js";
import { h } from "../dom.js";
import { number, tone, when } from "../format.js";
import {
  badge,
  code,
  empty,
  filter,
  offsetLink,
  pager,
  pane,
  restoreOffer,
  split,
  undoOffer,
} from "../parts.js";
import { eventSource, tree } from "../tree.js";

export const state = {
  title: "State",
  hasPast: true,
  toolbar: () => [
    filter("Filter keys"),
    h(
      "span.hint",
      "Drag the timeline, or press ",
      h("kbd", "←"),
      " ",
      h("kbd", "→"),
      ". With ",
      h("kbd", "Shift"),
      " they jump from change to change.",
    ),
  ],

  async render(params) {
    const { at, find, start } = params;
    const found = await ask("state", { at, find, start });
    if (!found.keys.length && !found.steps.length) return nothing(params);
    const keys = found.keys.length ? namespaces(found.keys) : nothing(params);
    return split(
      "with-side",
      pane(inside(found), nearestFailure(found.at), keys, pager(found.next, "More keys")),
      side(found),
    );
  },
};

function nothing({ at, find }) {
  if (find) return empty("No key matches", "The filter looks at namespaces and names.");
  if (!log.head)
    return empty(
      "The store is empty",
      "Events will appear here as they come. Try ",
      code(`${log.program} set greeting '"hello"'`),
    );
  const [threads, events] = ["threads", "events"].map((view) => h("a", { href: href(view) }, view));
  const title = at ? "No keys at this point" : "This store has no keys";
  return empty(
    title,
    at ? "Move on along the timeline, or look at its " : "Look at its ",
    threads,
    " or its ",
    events,
    ".",
    log.removal > 0 && " Keys that were erased, or pruned whole, are not shown.",
  );
}

const inside = ({ inside }) =>
  inside &&
  h(
    "p.notice.warn",
    "This point is inside a commit, so no program saw this state. Go to before it, ",
    offsetLink(inside[0] - 1),
    ", or after it, ",
    offsetLink(inside[1]),
    ".",
  );

/** The last session to go wrong that had begun by the point; or else the first after it. */
function nearestFailure(at) {
  const failures = log.marks?.sessions.filter(({ result }) => tone(result) === "bad") ?? [];
  const failed = failures.find(({ start }) => start <= at) ?? failures.at(-1);
  if (!failed) return null;
  const link = h(
    "a",
    { href: href("session", { id: failed.id, at: failed.end }) },
    "See what it changed",
  );
  return h(
    "p.notice.bad.lead",
    badge(failed.result),
    h("span.dim", "in the session"),
    h("span.clipped", failed.task),
    link,
  );
}

function namespaces(keys) {
  const groups = Map.groupBy(keys, (it) => it.namespace);
  return [...groups].map(([name, own]) =>
    h("div.namespace", { "data-key": JSON.stringify(name) }, h("h2.mono", name), h("div.tree", own.map(row))),
  );
}

function row({ namespace, key, offset, node, expires_at }) {
  // The link learns of the point only when clicked. Otherwise each step would redraw every row.
  const timeless = href("key", { namespace, key, at: null, zoom: null });
  const onclick = () => (history.href = href("key", { namespace, key }));
  const history = h("a", { href: timeless, onclick, title: "Its history" }, key || '""');
  const after = [
    expires_at && badge(`until ${when(expires_at)}`),
    offset !== null && h("span.offset.trailing", `#${number(offset)}`),
  ];
  const element = tree(
    history,
    node,
    eventSource(offset, JSON.stringify([namespace, key])),
    [],
    after,
  );
  element.dataset.key = JSON.stringify([namespace, key]);
  if (node.mark) element.dataset.reveal = `key ${offset}`;
  return element;
}

function side(found) {
  const { at, steps, fresh, removed } = found;
  const row = (it) =>
    step(it, here({ at: it.offset }), {
      isCurrent: fresh.includes(it.offset),
      isLater: it.offset > at,
    });
  const comparison = h("a", { href: href("compare", { from: at, at: null }) }, "Compare with now");
  return pane(
    h("h2", "Changes around this point", at < log.head && comparison),
    removed > 0 && h("p.dim", "Some events near here have been pruned or erased."),
    steps.length ? h("div", steps.map(row)) : !removed && h("p.dim", "No key changed near here."),
    moreOf(steps),
    h(
      "div.ways-back",
      undoOffer(found, "this commit"),
      found.about_restore.at < log.head && restoreOffer(found),
    ),
  );
}
