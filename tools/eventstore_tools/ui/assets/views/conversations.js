// The conversations of frameworks other than LangGraph: the list, and one of them.

import { here, href } from "../address.js";
import { ask } from "../api.js";
import { message } from "../conversation.js";
import { h } from "../dom.js";
import { count, number, when } from "../format.js";
import { absent, badge, empty, filter, pager, pane, segments, showMore, table } from "../parts.js";
import { tokens } from "./threads.js";

const COLUMNS = [
  ["Conversation", "third"],
  ["Begins", "optional"],
  ["", "marks"],
  ["Tokens", "short number optional"],
  ["Messages", "short number"],
  ["Updated", "stamp optional"],
];

export const conversations = {
  title: "Conversations",
  toolbar: () => [filter("Names that contain…")],

  async render({ find, start }) {
    const found = await ask("conversations", { find, start });
    if (!found.conversations.length) {
      if (find) return empty("No conversation's name contains that");
      return absent(
        "conversations",
        "Those of the OpenAI Agents SDK, Pydantic AI, Google ADK and the Claude Agent SDK come here.",
      );
    }
    const address = ({ id }) => href("conversation", { id, at: null });
    const row = (it) => [
      h("a.mono", { href: address(it), title: it.framework, "data-row": "" }, it.name),
      it.opening,
      it.errors > 0 && badge(count(it.errors, "error"), "bad"),
      tokens(it),
      number(it.count),
      when(it.updated),
    ];
    return pane(table(COLUMNS, found.conversations.map(row)), pager(found.next, "Older", "Newest"));
  },
};

export const conversation = {
  title: "Conversation",
  tab: "conversations",
  hasPast: true,
  kind: "conversation",
  open: ({ stream, offset }) => href("conversation", { id: stream, event: offset }),
  toolbar: ({ id }) => [
    h("h1", h("a", { href: href("conversations") }, "Conversations"), h("span.mono", id)),
  ],

  async render({ id, at, start, event }) {
    const found = await ask("conversation", { id, at, start, event });
    const { messages, parts, next } = found;
    const marked = messages.findIndex((it) => String(it.offset) === event);
    const shown = marked < 0 ? messages.length - 1 : marked;
    const spent = tokens(found);
    const part = (it) => [here({ id: it.id, start: null, event: null }), it.name, it.id === id];
    const turn = (start, title) => h("a.button", { href: here({ start, event: null }) }, title);
    return pane(
      h(
        "h2",
        h("span.mono", found.name),
        h("span.dim", found.framework, spent && [", ", spent, " tokens"]),
      ),
      parts.length > 0 && h("div.graphs", segments(parts.map(part))),
      found.more_parts > 0 && showMore(count(found.more_parts, "more sub-agent")),
      found.has_lost && h("p.notice", "Some of this conversation has been pruned or erased."),
      (found.start > 0 || next !== null) &&
        h(
          "p.pager",
          found.start > 0 && turn(null, "Latest"),
          next !== null && turn(next, "Earlier messages"),
        ),
      messages.map((it, n) => said(it, id, event, n === shown && `message ${it.offset}`)),
      !messages.length && !found.has_lost && h("p.dim", "Nothing was said up to this point."),
    );
  },
};

function said(it, stream, event, reveal) {
  const { offset, status, node } = it;
  const load = (path, start) => ask("conversation-value", { offset, path: path.join("."), start });
  const address = href("events", { stream, event: offset });
  const origin = h("a.offset", { href: address, title: "Its event" }, `#${number(offset)}`);
  const note = (status === "removed" || status === "abandoned") && status;
  const is_marked = String(offset) === event;
  const name = it.name ?? (status === "subagent" ? null : node);
  const source = { id: `said ${offset}`, version: offset, load };
  return message({ ...it, name, note, is_marked, is_fresh: is_marked }, source, reveal, origin);
}
