// Redrawing without losing the reader's place: what was scrolled to, and what had the focus.

const FOCUSABLE = "a, button, summary, input, select";

const panes = (root) => [root, ...root.querySelectorAll(".pane")];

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
