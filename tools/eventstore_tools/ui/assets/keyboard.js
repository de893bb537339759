// The keys that work anywhere on the page. The help in index.html lists them.

import { go, href, route } from "./address.js";
import { byId } from "./dom.js";
import { moveTo, moveToChange, offset, zoomBy } from "./point.js";

/** A row that leads to another view is only focused, or the second could never be reached. */
function moveToRow(by) {
  const rows = [...document.querySelectorAll("a[data-row]")];
  const staysHere = rows[0]?.hash.startsWith(`#/${route.view}?`);
  const current = rows.findIndex((it) => (staysHere ? it.ariaCurrent : it.matches(":focus")));
  const row = rows[current < 0 ? 0 : current + by];
  if (staysHere) row?.click();
  else row?.focus();
}

const ACTIONS = new Map([
  ["ArrowLeft", (event) => (event.shiftKey ? moveToChange(true) : moveTo(offset() - 1))],
  ["ArrowRight", (event) => (event.shiftKey ? moveToChange(false) : moveTo(offset() + 1))],
  ["Home", () => moveTo(0)],
  ["End", () => moveTo(null)],
  ["+", () => zoomBy(4)],
  ["=", () => zoomBy(4)],
  ["-", () => zoomBy(1 / 4)],
  ["j", () => moveToRow(1)],
  ["k", () => moveToRow(-1)],
  ["c", () => go(href("compare", { from: offset(), at: null }))],
  ["g", () => byId("point").focus()],
  ["s", () => byId("search").focus()],
  ["/", () => (document.querySelector("#toolbar input") ?? byId("search")).focus()],
  ["?", () => byId("help").togglePopover()],
]);

addEventListener("keydown", (event) => {
  if (event.target.matches("input, select")) {
    if (event.key === "Escape") byId("timeline").focus();
  } else if (ACTIONS.has(event.key) && !(event.ctrlKey || event.metaKey || event.altKey)) {
    event.preventDefault();
    ACTIONS.get(event.key)(event);
  }
});
