// Recordings: the list, the calls of one, and two of them side by side.

import { go, here, href } from "../address.js";
import { ask } from "../api.js";
import { fields } from "../changes.js";
import { h } from "../dom.js";
import { count, duration, number, when } from "../format.js";
import {
  absent,
  badge,
  code,
  empty,
  facts,
  filter,
  pager,
  pane,
  showMore,
  split,
  table,
} from "../parts.js";
import { eventSource, unfolded } from "../tree.js";

const COLUMNS = [
  ["Recording", "third"],
  ["Status", "short"],
  ["Error or origin", "optional"],
  ["Calls", "short number"],
  ["Updated", "stamp optional"],
];

const PARTINGS = {
  missing: "only one of them has this call",
  function: "they call different functions",
  arguments: "the arguments differ",
  outcome: "the same call came out differently",
};

const addressOf = (id, params = {}) => href("recording", { id, ...params });

const origin = ({ forked_from, forked_before }) =>
  forked_before !== null &&
  `A fork of ${forked_from ?? "a removed recording"}, before call ${number(forked_before)}`;

const title = (...names) =>
  h("h1", h("a", { href: href("recordings") }, "Recordings"), h("span.mono", names.join(" and ")));

export const recordings = {
  title: "Recordings",
  toolbar: () => filter("Ids that begin with…"),

  async render({ find, start }) {
    const found = await ask("recordings", { find, start });
    if (!found.recordings.length) {
      if (find) return empty("No recording's id begins so", "The filter is exact, and minds case.");
      const block = code("with Recordings(store).record(id):");
      return absent("recordings", "Call a ", code("@recorded"), " function under ", block);
    }
    const row = (it) => [
      h("a.mono", { href: addressOf(it.id), "data-row": "" }, it.id),
      badge(it.status),
      it.error || origin(it),
      number(it.calls),
      when(it.updated_at),
    ];
    return pane(table(COLUMNS, found.recordings.map(row)), pager(found.next, "Older", "Newest"));
  },
};

export const recording = {
  title: "Recording",
  tab: "recordings",
  kind: "recording",
  open: ({ parts, offset }) => addressOf(parts[0], { event: offset }),
  toolbar: ({ id }) => [
    title(id),
    h("span.hint", h("kbd", "j"), " ", h("kbd", "k"), " move through the calls."),
  ],

  async render({ id, call, event }) {
    const found = await ask("recording", { id, call, event });
    const to = (call) => here({ call, event: null });
    const row = (it) => {
      const isCurrent = it.number === found.call.number;
      const state = { "aria-current": isCurrent && "true", "data-reveal": isCurrent && it.number };
      return h("a.step", { href: to(it.number), "data-row": "", ...state }, summary(it));
    };
    return split(
      "with-lead",
      pane(overview(found), comparer(found), found.rows.map(row), pages(found, to)),
      pane(found.call ? details(found.call) : empty("No calls", "It has recorded none so far.")),
    );
  },
};

export const recordingPair = {
  title: "Two recordings",
  tab: "recordings",
  toolbar: ({ id, other }) => title(id, other),

  async render({ id, other, start }) {
    const found = await ask("recording-pair", { id, other, start });
    const cell = (it, side) =>
      it ? h("a.step", { href: addressOf([id, other][side], { call: it.number }) }, summary(it)) : h("div");
    const row = ({ calls, difference, parting }) => [
      parting &&
        h(
          "div.notice.warn.parting",
          { "data-reveal": "parting" },
          h("b", `They part here: ${PARTINGS[difference]}`),
          fields(parting),
        ),
      h("div.pair", { class: !difference && "alike" }, calls.map(cell)),
    ];
    const head = (it) => h("div", h("h2", h("a.name", { href: addressOf(it.id) }, it.id)), overview(it));
    return pane(
      h("div.pair", found.recordings.map(head)),
      found.is_same && h("p.notice.good", "Their calls are the same."),
      found.pairs.map(row),
      pages(found, (start) => here({ start })),
    );
  },
};

const overview = (it) => [
  h("p.heading.wrapped", badge(it.status), count(it.calls, "call"), h("span.dim", origin(it))),
  it.error !== "" && h("p.notice.bad.text", it.error, it.is_cut && ["…", showMore()]),
];

function comparer({ id, others, has_more_others }) {
  const label = "Compare with…";
  const onchange = ({ target }) =>
    go(href("recording-pair", { id, other: others[target.selectedIndex - 1] }));
  const options = [label, ...others].map((it) => h("option", it));
  const select = h("select.comparer", { "aria-label": label, onchange }, options);
  return others.length > 0 && h("p", select, has_more_others && showMore("List older ones too"));
}

const pages = ({ earlier, later }, to) =>
  h(
    "p.pager",
    earlier !== null && h("a.button", { href: to(earlier) }, "Earlier"),
    later !== null && h("a.button", { href: to(later) }, "Later"),
  );

const summary = (call) => [
  h(
    "div.heading",
    h("span.offset", number(call.number)),
    h("span.name", { title: call.function }, call.function),
    call.parent !== null && h("span.offset", `in ${number(call.parent)}`),
    call.status !== "returned" && badge(call.status),
    call.attempts > 1 && badge(`${call.attempts} tries`, "warn"),
    call.seconds !== null && h("time.dim", duration(0, call.seconds * 1000)),
  ),
  h("div.mono.dim.clipped", call.outcome),
];

function details(call) {
  const value = ({ node, offset }) => unfolded(node, eventSource(offset));
  return [
    h("h2", `Call ${number(call.number)}: ${call.function}`),
    facts([
      ["Began", when(call.time)],
      ["Idempotency key", code(call.idempotency_key)],
    ]),
    h("h2", "New in its arguments"),
    call.new.fields.length ? fields(call.new) : h("p.dim", "Nothing."),
    h("h2", "Outcome"),
    call.ending ? value(call.ending) : h("p.dim", "It is still running, or its process was killed."),
    h("h2", "All arguments"),
    value(call.arguments),
  ];
}
