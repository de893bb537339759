// Redrawing without losing the reader's place: what was scrolled to, and what had the focus.

const FOCUSABLE = "a, button, input, select";

const panes = (root) => [root, ...root.querySelectorAll(".pane")];

const GROUPS = ".split, .pane, .namespace, .namespace > .tree"; // their children are kept singly

const asDrawn = new WeakMap(); // each part, and a copy from before the reader opened any of it

function note(part) {
  if (part.matches(GROUPS)) for (const child of part.children) note(child);
  else asDrawn.set(part, part.cloneNode(true));
  return part;
}

/** Give an element new children, but leave alone each part that would be drawn as it was. */
export function update(parent, parts) {
  const old = [...parent.children];
  parts.forEach((part, n) => {
    if (!old[n]) parent.append(note(part));
    else if (old[n].matches(GROUPS) && part.className === old[n].className)
      update(old[n], [...part.children]);
    else if (!part.isEqualNode(asDrawn.get(old[n]))) old[n].replaceWith(note(part));
  });
  for (const surplus of old.slice(parts.length)) surplus.remove();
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
  const height = outer.height - (pane.querySelector(".ways-back")?.offsetHeight ?? 0);
  if (inner.top < outer.top || inner.bottom > outer.top + height) {
    pane.scrollTop += inner.top - outer.top - Math.max((height - inner.height) / 2, 40);
  }
}
