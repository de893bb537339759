// What differs between two points.

import { adjust, route } from "../address.js";
import { ask, log } from "../api.js";
import { fields } from "../changes.js";
import { h } from "../dom.js";
import { count, number } from "../format.js";
import { empty, keyLink, pager, pane, restoreOffer, showMore, undoOffer } from "../parts.js";

const lastCheckpoint = () => log.marks?.checkpoints.at(-1)?.offset ?? 0;

function pointInput(name, title, value, placeholder) {
  const onchange = ({ target }) => adjust({ [name]: target.value.trim() || null, start: null });
  return h("label", title, h("input.mono", { value, placeholder, list: "checkpoints", onchange }));
}

function swap() {
  const { from, at } = route.params;
  adjust({ from: at ?? String(log.head), at: from, start: null });
}

function unknown({ pruned, pruned_count }) {
  const title = `${count(pruned_count, "key")} left out: the value at one of the points was pruned`;
  const names = h("div.mono", pruned.join(", "), pruned_count > pruned.length && showMore());
  return h("div.notice.warn", h("b", title), names);
}

export const compare = {
  title: "Compare",
  hasPast: true,
  toolbar: ({ from, at }) => [
    pointInput("from", "From", from, "the last checkpoint"),
    pointInput("at", "to", at, "now"),
    h("button", { onclick: swap }, "Swap"),
    h("span.hint", "An offset, a checkpoint, a time or “10m ago”. The timeline moves the second."),
  ],

  async render({ from, at, start }) {
    if (!from) adjust({ from: (from = String(lastCheckpoint())) }); // so that the address means one thing
    const found = await ask("compare", { from, at, start });
    log.comparedFrom = found.from;
    dispatchEvent(new Event("pointresolved"));
    const span = `#${number(found.from)} and #${number(found.at)}`;
    if (!found.keys.length && !found.pruned_count)
      return empty(
        `The keys are the same at ${span}`,
        "Drag the timeline, or give other points above.",
      );
    const known = `${found.pruned_count ? "At least " : ""}${count(found.keys.length, "key")}`;
    const title = found.keys.length
      ? `${found.next === null && !start ? known : "Many keys"} changed between ${span}`
      : `It is not known what changed between ${span}`;
    return pane(
      h("h2", title),
      found.pruned_count > 0 && unknown(found),
      found.keys.map((it) => h("div.difference", keyLink(it), fields(it))),
      pager(found.next, "More keys"),
      undoOffer(found, "this difference"),
      found.about_restore.at < log.head && restoreOffer(found),
    );
  },
};
