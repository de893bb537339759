// One search over names, values and messages. Its box is in the header of every view.

import { adjust, go, here, href, onRoute, route } from "../address.js";
import { ask, log } from "../api.js";
import { byId, h } from "../dom.js";
import { count, number, when } from "../format.js";
import { choice, code, empty, pane } from "../parts.js";
import { viewOfKind } from "./index.js";

const WAYS = [
  ["", "Text, in any case"],
  ["1", "Regular expression"],
];

export const search = {
  title: "Search",
  isCostly: true,
  toolbar: () => [
    choice("regex", "How to search", WAYS),
    h("span.hint", "Newest first. A text that many versions hold is listed once, at the first."),
  ],

  async render({ find, regex, until }) {
    if (!find) return empty("Search everything", "Type in the box above, and press Enter.");
    const found = await ask("search", { find, regex, until });
    const { hits, older, unreadable, ending } = found;
    const notice = (...words) => h("p.notice.warn", words);
    return pane(
      unreadable > 0 &&
        notice(`Could not read ${count(unreadable, "value")}: encrypted, pickled, binary or malformed.`),
      hits.map(row),
      !hits.length && !ending && empty(until ? "Nothing more was found" : "Nothing was found"),
      ending === "late" &&
        notice(
          `The search took too long, and was stopped at #${number(older)}. `,
          code("eventstore search"),
          " has no such limit.",
        ),
      ending === "cut" && notice("That event has more hits: ", code("eventstore search"), " lists all."),
      h(
        "p.dim.scope",
        `Searched from #${number(found.until)} back.`,
        log.removal > 0 && " What was pruned or erased cannot be found.",
      ),
      h(
        "p.pager",
        until && h("a.button", { href: here({ until: null }) }, "Newest"),
        older > 0 && h("a.button", { href: here({ until: older }) }, "Older"),
      ),
    );
  },
};

function row(hit) {
  const { kind, name, offset, time, path, stream, snippet } = hit;
  const address = viewOfKind(kind)?.open(hit) ?? href("events", { stream, at: offset, event: offset });
  return h(
    "a.step.hit",
    { href: address, "data-row": "" },
    h(
      "div.heading",
      h("span.offset", `#${number(offset)}`),
      h("span.dot", { "data-kind": kind }, kind),
      h("span.name", name),
      h("span.mono.dim.clipped", path),
      h("time.dim", when(time)),
    ),
    h("div.snippet", snippet[0], h("mark", snippet[1]), snippet[2]),
  );
}

const box = byId("search");

function showWhatIsSought() {
  if (route.view === "search" && document.activeElement !== box) box.value = route.params.find ?? "";
}

box.addEventListener("keydown", ({ key, isComposing }) => {
  if (key !== "Enter" || isComposing || !box.value) return;
  const regex = route.view === "search" ? route.params.regex : null;
  const address = href("search", { find: box.value, regex, at: null });
  if (address === location.hash) adjust({}); // the same search again, on a log that may have grown
  else go(address);
  box.blur();
});
onRoute(showWhatIsSought);
showWhatIsSought();
