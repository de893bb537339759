// Redrawing without losing the reader's place: a click under way, the scroll position, the focus.

const FOCUSABLE = "a, button, input, select";

const panes = (root) => [root, ...root.querySelectorAll(".pane")];

const leftAt = new WeakMap(); // a pane's scroll position after the last redraw
const taken = new WeakSet(); // the panes that the reader has scrolled or clicked in

let release = () => {};
let pressed = null;

/** How many clicks there have been. A drawing that began before one does not know what it opened. */
export let clicks = 0;

/** Resolves once no click is under way, since one is lost if its target is replaced or moves. */
export const unpressed = () => pressed;

addEventListener("pointerdown", ({ button, target }) => {
  if (button || !target.closest("main, #toolbar, a") || target.closest("select")) return;
  pressed ??= new Promise((resolve) => (release = resolve));
  if (target.closest(".pane")) taken.add(target.closest(".pane"));
});
for (const name of ["pointerup", "pointercancel", "pointermove", "contextmenu", "blur"]) {
  addEventListener(name, ({ buttons }) => {
    if (!pressed || (name === "pointermove" && buttons)) return;
    pressed = null;
    setTimeout(release); // after the click
  });
}
addEventListener("click", ({ target }) => target.closest("main .branch, main .more") && clicks++, true);

/**
 * `isSame` tells whether the new content is of the same thing as the old, and `wasAsked` whether
 * the reader asked for it. What is current is scrolled to, unless the reader is looking elsewhere.
 */
export function keepingPlace(root, { isSame, wasAsked }, redraw) {
  const active = document.activeElement;
  const focused = [...root.querySelectorAll(FOCUSABLE)].indexOf(active);
  const wasCurrent = active.ariaCurrent;
  const seen = new Set([...root.querySelectorAll("[data-reveal]")].map((it) => it.dataset.reveal));
  for (const pane of panes(root)) {
    if (wasAsked) taken.delete(pane);
    else if (pane.scrollTop !== (leftAt.get(pane) ?? 0)) taken.add(pane);
  }
  const anchors = isSame ? panes(root).map(anchorOf) : [];
  redraw();
  for (const returnToIt of anchors) returnToIt?.();
  for (const pane of panes(root)) {
    if (!isSame) pane.scrollTop = 0;
    const target = pane !== root && !taken.has(pane) && pane.querySelector("[data-reveal]");
    if (target && !(isSame && seen.has(target.dataset.reveal))) reveal(pane, target);
    leftAt.set(pane, pane.scrollTop);
  }
  if (isSame && focused >= 0 && (!active.isConnected || (wasCurrent && wasAsked))) {
    const current = wasCurrent && root.querySelector("a[aria-current]");
    (current || root.querySelectorAll(FOCUSABLE)[focused])?.focus({ preventScroll: true });
  }
}

/** Gives a function that puts a scrolled pane's top row back where it is now. */
function anchorOf(pane) {
  if (!pane.scrollTop) return null;
  const edge = pane.getBoundingClientRect().top;
  const rows = pane.querySelectorAll("[data-key]:not(.namespace)");
  const row = [...rows].find((it) => it.getBoundingClientRect().bottom > edge);
  const top = row?.getBoundingClientRect().top;
  return () => row?.isConnected && (pane.scrollTop += row.getBoundingClientRect().top - top);
}

function reveal(pane, target) {
  const [outer, inner] = [pane.getBoundingClientRect(), target.getBoundingClientRect()];
  const footer = pane.querySelector(".ways-back");
  const covered = footer && getComputedStyle(footer).position === "sticky" ? footer.offsetHeight : 0;
  const height = outer.height - covered;
  if (inner.top < outer.top || inner.bottom > outer.top + height) {
    pane.scrollTop += inner.top - outer.top - Math.max((height - inner.height) / 2, 8);
  }
}
