// One key: every version, and its value at the point.

import { here, href } from "../address.js";
import { ask } from "../api.js";
import { moreOf, step } from "../changes.js";
import { h } from "../dom.js";
import { number } from "../format.js";
import { filter, pane, split } from "../parts.js";
import { eventSource, unfolded } from "../tree.js";

const VERSIONS = 25; // on a page

export const key = {
  title: "Key",
  tab: "state",
  hasPast: true,
  pagesToPoint: true,
  kind: "key",
  open: ({ parts: [namespace, key], offset }) => href("key", { namespace, key, at: offset }),
  toolbar: ({ namespace = "default", key }) => [
    h(
      "h1",
      h("a", { href: href("state") }, "State"),
      h("span.mono", h("span.dim", namespace, " / "), key),
    ),
    filter("Filter by field"),
  ],

  async render({ namespace, key, at, find, start }) {
    const found = await ask("key", { namespace, key, at, find, start });
    const turn = (start, title) => h("a.button", { href: here({ start }) }, title);
    const row = (it) => {
      const title = [
        `version ${number(it.version)}`,
        it.session !== null && h("span.dim", ` in session ${it.session}`),
      ];
      return step(it, here({ at: it.offset, start: find ? start : null }), {
        title,
        isCurrent: it.offset === found.current,
        isLater: it.offset > found.at,
      });
    };
    return split(
      "halves",
      pane(
        h("h2", "History, newest first"),
        found.is_partial && h("p.notice", "Earlier versions have been pruned or erased."),
        moreOf(found.steps),
        found.steps.map(row),
        find && !found.steps.length && h("p.dim", "None of these versions changed such a field."),
        h(
          "p.pager",
          found.start > 0 && turn(0, "Newest"),
          found.start > 0 && !find && turn(Math.max(found.start - VERSIONS, 0), "Newer"),
          found.next !== null && turn(found.next, "Older"),
        ),
      ),
      pane(h("h2", `Value at #${number(found.at)}`), value(found.value)),
    );
  },
};

function value(found) {
  if (!found) return h("p.dim", "It has no value at this point.");
  if (found.is_pruned) return h("p.notice", "Its value at this point has been pruned.");
  return unfolded(found.node, eventSource(found.offset, "key"));
}
