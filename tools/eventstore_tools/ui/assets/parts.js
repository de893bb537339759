// The small pieces that views share.

import { adjust, here, href, route } from "./address.js";
import { fill, h } from "./dom.js";
import { number, tone } from "./format.js";

export const pane = (...children) => h("section.pane", children);

export const split = (kind, ...panes) => h(`div.split.${kind}`, panes);

export const badge = (word, colour = tone(word)) => h("span.badge", { class: colour }, word);

export const empty = (title, ...advice) => h("div.empty", h("h2", title), h("p", advice));

export const code = (text) => h("code", text);

const FAILURES = new Map([
  ["HistoryPrunedError", "This part of the past has been pruned"],
  ["UnknownPointError", "There is no such point"],
  ["UnknownStatePointError", "There is no such point"],
  ["NotFoundError", "Not found"],
  ["ThreadNotFoundError", "Not found"],
  ["UnknownRecordingError", "Not found"],
  ["CorruptionError", "The store is damaged"],
]);

export function failure(error) {
  const way = h("a", { href: "#/state" }, "Show the state as it is now");
  const title = FAILURES.get(error.kind) ?? "This cannot be shown";
  return h(
    "div.empty.failed",
    { role: "alert" },
    h("h2", title),
    h("p", error.message),
    h("p", way),
  );
}

export const offsetLink = (at) => h("a.offset", { href: href("state", { at }) }, `#${number(at)}`);

export const sessionLink = (id) =>
  id !== null && h("a.mono.dim", { href: href("session", { id }) }, id);

export function keyLink({ namespace, key }, params = {}) {
  const address = href("key", { namespace, key, ...params });
  return h("a.name", { href: address, title: "Its history" }, h("span.dim", namespace, " / "), key);
}

/** A command to copy, since the page itself changes nothing. */
export function command(title, text) {
  async function copy({ target }) {
    await navigator.clipboard.writeText(text);
    fill(target, "Copied");
  }
  return h(
    "div.command",
    h("span.dim", title),
    h("div", code(text), h("button", { onclick: copy }, "Copy")),
  );
}

export function table(columns, rows) {
  const heads = columns.map(([title, kind]) => h("th", { class: kind }, title));
  const row = (cells) =>
    h(
      "tr",
      cells.map((cell, n) => h("td", { class: columns[n][1] }, cell)),
    );
  return h("table", h("thead", h("tr", heads)), h("tbody", rows.map(row)));
}

export function facts(pairs) {
  const given = pairs.filter(
    ([, value]) => value !== null && value !== undefined && value !== false,
  );
  return h(
    "dl.facts",
    given.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

export function pager(next, onward = "More", back = "Back to the first") {
  const isPaged = Boolean(route.params.start);
  if (next === null && !isPaged) return null;
  return h(
    "p.pager",
    isPaged && h("a.button", { href: here({ start: null }) }, back),
    next !== null && h("a.button", { href: here({ start: next }) }, onward),
  );
}

const narrow = (name, value) => adjust({ [name]: value || null, start: null, until: null });

export function filter(placeholder) {
  const oninput = ({ target }) => narrow("find", target.value);
  const value = route.params.find;
  return h("input", { type: "search", placeholder, "aria-label": placeholder, value, oninput });
}

/** A choice among [value, title] pairs, kept in the address under `name`. */
export function choice(name, label, options) {
  const option = ([value, title]) =>
    h("option", { value, selected: value === route.params[name] }, title);
  const onchange = ({ target }) => narrow(name, target.value);
  return h("select", { "aria-label": label, onchange }, options.map(option));
}

/** Links between [address, title, isCurrent] siblings. */
export const segments = (links) =>
  h(
    "span.group",
    links.map(([to, title, on]) =>
      h("a.button", { href: to, "aria-current": on && "true" }, title),
    ),
  );
