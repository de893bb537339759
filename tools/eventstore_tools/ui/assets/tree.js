// A value as a tree. Children and long texts come a page at a time, when they are opened.
//
// A source is { id, version, load(path, start) }: what the value is, at any point; which version of
// it this is; and how to fetch a page of it. Parts that can fetch carry the version, since two
// versions may look alike until they are opened.

import { ask } from "./api.js";
import { fill, h } from "./dom.js";
import { count, number, size } from "./format.js";

const MOST_REMEMBERED = 200;
const UNITS = { dict: "field", str: "character" };

const keptOpen = new Set(); // what the reader opened stays open from one point to the next
const reopening = new Set();

export const eventSource = (offset, id = offset, part = null) => ({
  id,
  version: offset,
  load: (path, start) => ask("value", { offset, part, path: path.join("."), start }),
});

/** Resolves when all that was left open is filled again. */
export async function reopened() {
  while (reopening.size) await Promise.all(reopening);
}

function remember(id, isOpen) {
  keptOpen.delete(id);
  if (isOpen) keptOpen.add(id);
  if (keptOpen.size > MOST_REMEMBERED) keptOpen.delete(keptOpen.values().next().value);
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

  async function show(isOpen) {
    handle.ariaExpanded = isOpen;
    body.hidden = !isOpen;
    if (!isOpen || body.hasChildNodes()) return;
    fill(body, h("span.dim", "Reading…"));
    fill(body, await fetched(source, path, 0));
  }
  function onclick({ target }) {
    if (target.closest("a")) return;
    remember(id, body.hidden);
    show(body.hidden);
  }
  const showing = show(Boolean(node.page) || (keptOpen.has(id) && !isUnread));
  reopening.add(showing);
  showing.finally(() => reopening.delete(showing));
  return h("div.node", { class: node.mark }, h("div.line.branch", { onclick }, handle, line), body);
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

const fetched = (source, path, start) =>
  source.load(path, start).then(
    (page) => contents(page, source, path, false),
    (error) => h("span.problem", error.message),
  );

/** A page of text or of children, and a button for what lies either side of it. */
export function contents(page, source, path, isFirst = true) {
  const left = page.length - page.end;
  const more = (title, start, replaceAll) => {
    async function onclick({ target }) {
      target.disabled = true;
      const added = h("div.continued", await fetched(source, path, start));
      if (replaceAll) fill(target.parentElement, added);
      else target.replaceWith(added);
    }
    return h("button.more", { onclick, "data-version": source.version }, title);
  };
  if (!page.items) {
    return [
      h("span.text", page.text),
      left > 0 && more(`${count(left, "more character")}`, page.end),
    ];
  }
  return [
    isFirst && page.start > 0 && more(`${number(page.start)} earlier`, 0, true),
    page.items.map((item, n) => tree(item.label, item, source, [...path, page.start + n])),
    page.removed.map((item) => tree(item.label, item, source)),
    left > 0 && more(`${number(left)} more`, page.end),
  ];
}
