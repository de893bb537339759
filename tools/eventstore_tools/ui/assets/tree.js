// A value as a tree. Children and long texts come a page at a time, when they are opened.
//
// A source is { id, version, load(path, start) }: what the value is, at any point; which version of
// it this is; and how to fetch a page of it. Parts that can fetch carry the version, since two
// versions may look alike until they are opened.

import { ask, era } from "./api.js";
import { fill, h } from "./dom.js";
import { count, number, size } from "./format.js";

const MOST_REMEMBERED = 500;
const UNITS = { dict: "field", str: "character", bytes: "byte" };

// What the reader opened, closed and paged through stays so, from one drawing to the next.
const choices = new Map();
const pages = new Map(); // so that drawing it again asks the server nothing
const reopening = new Set();
let pagesEra = null;

export const eventSource = (offset, id = offset, part = null) => ({
  id,
  version: offset,
  load: (path, start) => ask("value", { offset, part, path: path.join("."), start }),
});

/** Resolves when all that was left open is filled again. */
export async function reopened() {
  while (reopening.size) await Promise.all(reopening);
}

function remember(map, id, value) {
  map.delete(id);
  map.set(id, value);
  if (map.size > MOST_REMEMBERED) map.delete(map.keys().next().value);
  return value;
}

function awaited(promise) {
  reopening.add(promise);
  promise.finally(() => reopening.delete(promise));
}

export function tree(label, node, source, path = [], after = null) {
  const was = node.was !== undefined && [h("del", node.was), h("span.arrow", "→")];
  const line = [h("span.label", label), was, summary(node), after];
  const isUnread = node.kind === "unread";
  if (!node.length && !node.page && !isUnread)
    return h("div.node", { class: node.mark }, h("div.line", line));

  // Not a <details>: a hundred of those make a step of the timeline noticeably slower.
  const id = `${source.id} ${path}`;
  const handle = h("button.handle", { "aria-label": "Contents", "data-version": source.version });
  const body = h("div.children", node.page && contents(node.page, source, path));

  // A redraw may put the line beside an older body, so a click looks for its own neighbours.
  async function show({ firstChild: handle, nextSibling: body }, isOpen) {
    handle.ariaExpanded = isOpen;
    body.hidden = !isOpen;
    if (!isOpen || body.hasChildNodes()) return;
    fill(body, h("span.dim", "Reading…"));
    fill(body, await fetched(source, path, 0));
  }
  function onclick({ target, currentTarget: branch }) {
    if (!target.closest("a")) show(branch, remember(choices, id, branch.nextSibling.hidden));
  }
  const branch = h("div.line.branch", { onclick }, handle, line);
  const element = h("div.node", { class: node.mark, "data-key": JSON.stringify(id) }, branch, body);
  awaited(show(branch, choices.get(id) ?? Boolean(node.page)));
  return element;
}

/** A value with no line of its own above its children. */
export const unfolded = (node, source) =>
  h("div.tree", node.page ? contents(node.page, source, []) : tree(null, node, source));

function summary({ kind, text, length, size_bytes }) {
  if (kind === "unread") return h("span.value.dim", `${size(size_bytes)}, read when opened`);
  const value = h(
    "span.value",
    { class: `is-${kind} ${length === undefined ? "" : "folded"}` },
    text,
  );
  return [value, length > 0 && h("span.extent", count(length, UNITS[kind] ?? "item"))];
}

async function pageOf(source, path, start) {
  if (pagesEra !== era()) pages.clear();
  pagesEra = era();
  const id = JSON.stringify([source.id, source.version, path, start]);
  return remember(pages, id, pages.get(id) ?? (await source.load(path, start)));
}

const fetched = (source, path, start, end) =>
  pageOf(source, path, start).then(
    (page) => contents(page, source, path, false, end),
    (error) => h("span.problem", error.message),
  );

/** A page of text or of children, and a button for what lies either side of it, up to `last`. */
export function contents(page, source, path, isFirst = true, last = Infinity) {
  const left = Math.min(page.length, last) - page.end;
  const more = (title, start, end = last) => {
    const id = `${source.id} ${path} from ${start}`;
    const holder = h("div.continued", { "data-whole": "", "data-version": source.version });
    async function show() {
      remember(choices, id, true);
      fill(holder, h("span.dim", "Reading…"));
      fill(holder, await fetched(source, path, start, end));
    }
    if (choices.has(id)) awaited(show());
    else fill(holder, h("button.more", { onclick: show }, title));
    return holder;
  };
  if (!page.items) {
    return [
      h("span.text", page.text),
      left > 0 && more(`${count(left, "more character")}`, page.end),
    ];
  }
  return [
    isFirst && page.start > 0 && more(`${number(page.start)} earlier`, 0, page.start),
    page.items
      .slice(0, last - page.start)
      .map((item, n) => tree(item.label, item, source, [...path, page.start + n])),
    page.removed.map((item) => tree(item.label, item, source)),
    left > 0 && more(`${number(left)} more`, page.end),
  ];
}
