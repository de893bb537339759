// Redrawing without losing the reader's place: what was scrolled to, and what had the focus.

import { fill, h } from "./dom.js";

const FOCUSABLE = "a, button, summary, input, select";

const panes = (root) => [root, ...root.querySelectorAll(".pane")];

const asDrawn = new WeakMap(); // each pane, and a copy from before the reader opened parts of it

/** Show new content, but leave alone each pane that would be drawn as it was. */
export function replacePanes(root, content) {
  const [old, fresh] = [root, h("div", content)].map((it) => [...it.querySelectorAll(".pane")]);
  for (const pane of fresh) asDrawn.set(pane, pane.cloneNode(true));
  if (!old.length || root.firstChild.className !== content.className) fill(root, content);
  else fresh.forEach((pane, n) => pane.isEqualNode(asDrawn.get(old[n])) || old[n].replaceWith(pane));
}

/** `isSame` tells whether the new content is of the same thing as the old. */
export function keepingPlace(root, isSame, redraw) {
  const tops = panes(root).map((pane) => pane.scrollTop);
  const focused = [...root.querySelectorAll(FOCUSABLE)].indexOf(document.activeElement);
  const wasCurrent = document.activeElement.ariaCurrent;
  const seen = new Set([...root.querySelectorAll("[data-reveal]")].map((it) => it.dataset.reveal));
  redraw();
  panes(root).forEach((pane, n) => (pane.scrollTop = isSame ? (tops[n] ?? 0) : 0));
  for (const pane of panes(root).slice(1)) {
    const target = pane.querySelector("[data-reveal]");
    if (target && !(isSame && seen.has(target.dataset.reveal))) reveal(pane, target);
  }
  if (isSame && focused >= 0) {
    const current = wasCurrent && root.querySelector("a[aria-current]");
    (current || root.querySelectorAll(FOCUSABLE)[focused])?.focus({ preventScroll: true });
  }
}

function reveal(pane, target) {
  const [outer, inner] = [pane.getBoundingClientRect(), target.getBoundingClientRect()];
  if (inner.top < outer.top || inner.bottom > outer.bottom) {
    pane.scrollTop += inner.top - outer.top - Math.max((outer.height - inner.height) / 2, 40);
  }
}
