// Differences: the fields of one, and a list of the steps that made them.

import { h } from "./dom.js";
import { clock, count, number } from "./format.js";
import { badge } from "./parts.js";

export function fields({ fields, more_fields, note }) {
  const row = ({ path, before, after }) =>
    h(
      "div.field",
      path !== "" && h("span.path", path),
      before !== null && h("del", before),
      before !== null && after !== null && h("span.dim", "→"),
      after !== null && h("ins", after),
    );
  const rest = more_fields > 0 && h("div.dim", `and ${count(more_fields, "more field")}`);
  return h("div.fields", fields.map(row), rest, note && h("div.dim", note));
}

/** A save or a delete, as a link to `address`. */
export function step(change, address, { isCurrent = false, isLater = false, title = null } = {}) {
  const { namespace, key, offset, time, deleted, restored_from } = change;
  const state = {
    "aria-current": isCurrent && "true",
    "data-reveal": isCurrent && `step ${offset}`,
  };
  return h(
    "a.step",
    { href: address, "data-row": "", class: isLater && "later", ...state },
    h(
      "div.heading",
      h("span.offset", `#${number(offset)}`),
      h("span.name", title ?? [h("span.dim", namespace, " / "), key]),
      deleted && badge("deleted", "bad"),
      Number.isInteger(restored_from) && badge(`restored to #${number(restored_from)}`, "warn"),
      h("time.dim", clock(time)),
    ),
    fields(change),
  );
}
