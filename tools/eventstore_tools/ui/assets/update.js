// Changing the page into a new drawing of it, while touching only what differs.
//
// A selection, the focus and the browser's own hold on the scroll position all belong to nodes, so
// a node is kept wherever the new drawing has its like. Rows are recognised by `data-key`, or by
// their link, even when others have come before them. An element with `data-whole` has listeners
// that know its parts; it is kept if it is equal, and otherwise replaced.

import { selectors } from "./dom.js";

function keyOf(node) {
  if (!(node instanceof Element)) return node.nodeName;
  const link = node.matches("a[data-row], a.band") && node.getAttribute("href");
  return `${selectors.get(node)} ${node.dataset.key ?? link}`;
}

/** Give an element the children of another. */
export function update(parent, drawing) {
  const old = Map.groupBy([...parent.childNodes], keyOf);
  const children = [...drawing.childNodes].map((it) => merged(old.get(keyOf(it))?.shift(), it));
  const kept = new Set(children);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  let place = parent.firstChild;
  for (const child of children) {
    if (child === place) place = place.nextSibling;
    else parent.insertBefore(child, place);
  }
}

function merged(old, node) {
  if (!old) return node;
  if (old.isEqualNode(node) && old.value === node.value) return old;
  if (!(node instanceof Element) || "whole" in node.dataset || "whole" in old.dataset) return node;
  for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  update(old, node);
  return old;
}
