// Messages, their tool calls, and the interrupts that wait after them.

import { h } from "./dom.js";
import { badge, showMore } from "./parts.js";
import { contents } from "./tree.js";

const ROLES = new Set(["user", "assistant", "tool", "system"]);
const CODE = /^[+-]?( {4}|\t)/m; // text whose indentation matters

/** `origin` is a link to the step at which it was said. */
export function message(said, source, reveal, origin) {
  const { role, name, parts, calls, is_error, is_fresh, is_marked, note } = said;
  const classes = [ROLES.has(role) && role, is_fresh && "fresh", is_marked && "marked"];
  const part = ({ page, path }) =>
    h(
      "div",
      { class: page.items ? "tree" : CODE.test(page.text) && "mono" },
      contents(page, source, path),
    );
  const argument = (it) =>
    it.label ? h("div.argument", h("span.mono.dim", it.label), part(it)) : part(it);
  const call = (it) =>
    h(
      "div.call",
      h("div.heading", h("span.dim", "calls"), h("b.mono", it.name)),
      it.arguments.map(argument),
    );
  return h(
    "article.message",
    { class: classes.filter(Boolean).join(" "), "data-reveal": reveal },
    h("div.speaker", h("div.role", role), origin),
    h(
      "div.said",
      (name || is_error || note) &&
        h("div.heading", name && h("b.mono", name), is_error && badge("error"), note && badge(note)),
      parts.map(part),
      calls.map(call),
      !parts.length && !calls.length && h("span.dim", "Empty"),
    ),
  );
}

const TITLES = {
  interrupt: {
    pending: "is waiting for an answer",
    resumed: "asked this, and was answered",
    left: "asked this; the thread went on without an answer",
  },
  error: {
    pending: "failed",
    resumed: "failed, and was run again",
    left: "failed; the thread went on without it",
  },
};

export function halt({ kind, node, value, status, is_cut }, reveal) {
  const isPending = status === "pending";
  return h(
    "div.notice.halt",
    { class: isPending && (kind === "error" ? "bad" : "warn"), "data-reveal": isPending && reveal },
    h("b", `${node ?? "A node"} ${TITLES[kind][status]}`),
    h("div.text", value, is_cut && "…"),
    is_cut && showMore(),
  );
}
