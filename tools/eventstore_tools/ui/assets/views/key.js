// One key: every version, and its value at the point.

import { here, href } from "../address.js";
import { ask } from "../api.js";
import { step } from "../changes.js";
import { h } from "../dom.js";
import { number } from "../format.js";
import { pager, pane, split } from "../parts.js";
import { eventSource, unfolded } from "../tree.js";

export const key = {
  title: "Key",
  tab: "state",
  hasPast: true,
  kind: "key",
  open: ({ parts: [namespace, key], offset }) => href("key", { namespace, key, at: offset }),
  toolbar: ({ namespace = "default", key }) =>
    h(
      "h1",
      h("a", { href: href("state") }, "State"),
      h("span.mono", h("span.dim", namespace, " / "), key),
    ),

  async render({ namespace, key, at, start }) {
    const found = await ask("key", { namespace, key, at, start });
    const current = found.steps.find((it) => it.offset <= found.at);
    const row = (it) => {
      const title = [
        `version ${number(it.version)}`,
        it.session !== null && h("span.dim", ` in session ${it.session}`),
      ];
      return step(it, here({ at: it.offset }), {
        title,
        isCurrent: it === current,
        isLater: it.offset > found.at,
      });
    };
    return split(
      "halves",
      pane(
        h("h2", "History, newest first"),
        found.steps.map(row),
        found.is_partial && h("p.notice", "Earlier versions have been pruned or erased."),
        pager(found.next, "Older", "Newest"),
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
