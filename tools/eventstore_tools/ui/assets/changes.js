// Differences: the fields of one, and a list of the steps that made them.

import { h } from "./dom.js";
import { count, number, when } from "./format.js";
import { badge, showMore } from "./parts.js";

/** Within a link there can be no other, so a list of steps has `moreOf` instead. */
export function fields({ fields, more_fields, is_cut, note }, isInLink = false) {
  const row = ({ path, before, after }) =>
    h(
      "div.field",
      path !== "" && h("span.path", path),
      before !== null && h("del", before),
      before !== null && after !== null && h("span.dim", "→"),
      after !== null && h("ins", after),
    );
  const rest = more_fields > 0 && h("div.dim", `and ${count(more_fields, "more field")}`);
  const more = is_cut && !isInLink && showMore();
  return h("div.fields", fields.map(row), rest, note && h("div.dim", note), more);
}

export const moreOf = (steps) =>
  steps.some((it) => it.is_cut) && showMore("Show more of each change");

/** A save or a delete, as a link to `address`. */
export function step(change, address, { isCurrent = false, isLater = false, title = null } = {}) {
  const { namespace, key, offset, time, deleted, restored_from } = change;
  const state = {
    "aria-current": isCurrent && "true",
    "data-reveal": isCurrent && `step ${offset}`,
  };
  return h(
    "a.step",
    { href: address, "data-row": "", "data-key": offset, class: isLater && "later", ...state },
    h(
      "div.heading",
      h("span.offset", `#${number(offset)}`),
      h("span.name", title ?? [h("span.dim", namespace, " / "), key]),
      deleted && badge("deleted", "bad"),
      Number.isInteger(restored_from) && badge(`restored to #${number(restored_from)}`, "warn"),
      h("time.dim", when(time)),
    ),
    fields(change, true),
  );
}
