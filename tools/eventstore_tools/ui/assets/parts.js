// The small pieces that views share.

import { adjust, here, href, route } from "./address.js";
import { log } from "./api.js";
import { fill, h } from "./dom.js";
import { number, tone } from "./format.js";

const NAMED_KEYS = 3;

export const pane = (...children) => h("section.pane", children);

export const split = (kind, ...panes) => h(`div.split.${kind}`, panes);

export const badge = (word, colour = tone(word)) => h("span.badge", { class: colour }, word);

export const empty = (title, ...advice) => h("div.empty", h("h2", title), h("p", advice));

/** For a list that has nothing. After a removal, that does not mean that it never had. */
export function absent(plural, ...advice) {
  if (!log.removal) return empty(`No ${plural} yet`, advice);
  const lost = "Events have been pruned or erased, so there may have been some. ";
  return empty(`No ${plural} to show`, lost, advice);
}

/** For whatever was cut short: it asks for this view with all its limits ten times as large. */
export const showMore = (title = "Show more") =>
  h("a.more", { href: here({ detail: Number(route.params.detail ?? 0) + 1 }) }, title);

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
function command(title, text) {
  async function copy({ target }) {
    await navigator.clipboard.writeText(text);
    fill(target, "Copied");
  }
  const words = text.split(/(--[a-z-]+)/).map((it, n) => (n % 2 ? h("span.option", it) : it));
  return h(
    "div.command",
    h("span.dim", title),
    h("div", code(words), h("button", { onclick: copy, value: text }, "Copy")),
    /^\S+@/.test(log.location) && h("span.dim", "If the server needs a password, add it to the URL."),
  );
}

function named(keys, isAll) {
  const most = NAMED_KEYS * 10 ** Number(route.params.detail ?? 0);
  const rest = `${isAll ? "" : "at least "}${number(keys.length - most)} more`;
  return [keys.slice(0, most).join(", "), keys.length > most && [" and ", showMore(rest)]];
}

const withheld = (why) => h("p.command.dim", why);

export const restoreOffer = ({ restore: text, about_restore: { at } }) =>
  text
    ? command(`To bring all keys back to #${number(at)}, undoing every later change:`, text)
    : withheld(`The keys cannot be restored to #${number(at)}: some of its values were pruned.`);

const NO_UNDO = {
  undone: (what) => `Nothing to undo: ${what} was undone already.`,
  same: (what) => `Nothing to undo: the keys are as they were before ${what}.`,
  pruned: (what) => `Pruning has taken the values that are needed to undo ${what}.`,
};

export function undoOffer({ undo: text, about_undo }, what) {
  if (!about_undo) return null;
  const { why_not, keys, overwritten, shared, is_all } = about_undo;
  if (why_not) return withheld(NO_UNDO[why_not](what));
  const loss = (whose, lost) =>
    lost.length > 0 && h("b.loss", `This also undoes ${whose} `, named(lost, is_all), ".");
  const title = [
    [`To undo ${what}, in `, named(keys, is_all), " alone:"],
    loss("what others meanwhile did to", shared),
    loss("later changes of", overwritten),
    !is_all && h("b.loss", `Only ${number(keys.length)} keys were checked for other work.`),
  ];
  return command(title, text);
}

export function table(columns, rows) {
  const heads = columns.map(([title, kind]) => h("th", { class: kind }, title));
  const row = (cells) =>
    h(
      "tr",
      { "data-key": cells.find((it) => it?.dataset?.row === "")?.getAttribute("href") },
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
