// The log, newest first, and one event in full beside it.

import { here, href } from "../address.js";
import { ask, log } from "../api.js";
import { fields } from "../changes.js";
import { h } from "../dom.js";
import { clock, number, size, when } from "../format.js";
import {
  choice,
  empty,
  facts,
  failure,
  filter,
  keyLink,
  offsetLink,
  pane,
  sessionLink,
  split,
} from "../parts.js";
import { eventSource, unfolded } from "../tree.js";

const kinds = () => [["", "All kinds"], ...log.kinds, ["own", "Your streams"], ["other", "Others"]];

const chip = (name, value) =>
  value &&
  h(
    "a.button.clipped",
    { href: here({ [name]: null, until: null }), title: "Remove this filter" },
    `✕ ${name} `,
    h("span.mono", value),
  );

export const events = {
  title: "Events",
  hasPast: true,
  toolbar: ({ stream, session, at, until }) => [
    filter("Filter by stream or type"),
    choice("kind", "Kind of event", kinds()),
    chip("stream", stream),
    chip("session", session),
    h(
      "span.hint",
      at || until ? "Up to the point. Press Live to follow the log." : "Following the log.",
    ),
  ],

  async render({ at, until, find, kind, stream, session, event }) {
    const [found, detail] = await Promise.all([
      ask("events", { at, until, find, kind, stream, session }),
      event && ask("event", { offset: event }).then(details, failure),
    ]);
    const list = pane(
      found.is_partial && found.events.length > 0 && h("p.notice", LOST),
      found.events.length
        ? h(
            "div.events",
            found.events.map((it) => row(it, event)),
          )
        : nothing(found),
      h(
        "p.pager",
        until && h("a.button", { href: here({ until: null }) }, "Newest"),
        found.older > 0 && h("a.button", { href: here({ until: found.older }) }, "Older"),
      ),
    );
    return detail ? split("with-side", list, pane(detail)) : list;
  },
};

const LOST = "Some events here have been pruned or erased. ";

function nothing({ older, is_partial }) {
  const lost = is_partial && LOST;
  if (older) return empty(`No match back to #${number(older)}`, lost, "Press Older to search on.");
  if (lost) return empty("No such events remain", lost);
  return empty("No events", "None up to this point match. Change the filters, or the point.");
}

function row({ offset, time, kind, type, stream, preview, size_bytes }, chosen) {
  const isChosen = String(offset) === chosen;
  return h(
    "a.event",
    {
      href: here({ event: offset }),
      "data-row": "",
      "data-key": offset,
      "aria-current": isChosen && "true",
      "data-reveal": isChosen && offset,
    },
    h("span.offset", `#${number(offset)}`),
    h("time.dim", clock(time, true)),
    h("span.dot", { "data-kind": kind }, type),
    h("span.mono", stream),
    h("span.mono.dim.preview", preview),
    h("span.dim.number", size(size_bytes)),
  );
}

function details(event) {
  const { offset, stream, parts, kind, change } = event;
  return [
    h("h2", h("span.clipped", event.type), h("a", { href: here({ event: null }) }, "Close")),
    facts([
      ["State at", offsetLink(offset)],
      ["Time", `${when(event.time)} UTC`],
      [
        "Stream",
        [
          h("a.mono", { href: href("events", { stream, event: offset }) }, stream),
          h("span.dim", ` version ${number(event.version)}`),
        ],
      ],
      ["Key", change && keyLink(change, { at: offset })],
      [
        "Thread",
        kind === "thread" &&
          h(
            "a",
            { href: href("thread", { id: parts[0], event: offset }) },
            "Read it as a conversation",
          ),
      ],
      [
        "Conversation",
        kind === "conversation" &&
          h("a", { href: href("conversation", { id: stream, event: offset }) }, "Read it"),
      ],
      ["Session", sessionLink(event.session)],
      ["Hash", h("span.mono.dim", { title: event.hash }, event.hash.slice(0, 32), "…")],
    ]),
    change && [h("h2", "What changed"), fields(change)],
    h("h2", `Data, ${size(event.size_bytes)}`),
    unfolded(event.data, eventSource(offset)),
    event.meta.length > 0 && [
      h("h2", "Metadata"),
      unfolded(event.meta, eventSource(offset, `meta ${offset}`, "meta")),
    ],
  ];
}
