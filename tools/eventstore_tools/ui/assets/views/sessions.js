// Sessions: the list, what one of them changed, and the ledger.

import { href } from "../address.js";
import { ask } from "../api.js";
import { moreOf, step } from "../changes.js";
import { h } from "../dom.js";
import { count, duration, when } from "../format.js";
import {
  absent,
  badge,
  code,
  empty,
  facts,
  filter,
  offsetLink,
  pager,
  pane,
  segments,
  showMore,
  split,
  table,
  undoOffer,
} from "../parts.js";

const switcher = (current) =>
  segments([
    [href("sessions"), "Sessions", current === "sessions"],
    [href("ledger"), "Ledger", current === "ledger"],
  ]);

const took = ({ seconds }) => seconds !== null && duration(0, seconds * 1000);

const outcome = ({ result, status }) => badge(result ?? status);

const exception = (name) => [
  h("span.mono.problem", name),
  h("span.dim", " (its message is not stored)"),
];

const run = ({ start, last, result }) =>
  h("div", offsetLink(start), last && [" to ", offsetLink(last)], " ", result && badge(result));

export const sessions = {
  title: "Sessions",
  hasPast: true,
  toolbar: () => [switcher("sessions"), filter("Filter by task, mode or result")],

  async render({ at, find, start }) {
    const found = await ask("sessions", { at, find, start });
    if (!found.sessions.length) {
      if (find)
        return empty("No session matches", "The filter looks at ids, tasks, modes and results.");
      return absent(
        "sessions",
        "A session is one run of an agent. Start one with ",
        code("state.session(task)"),
        " or ",
        code("eventstore run"),
        ".",
      );
    }
    const columns = [
      ["Result", "short"],
      ["Task"],
      ["Mode", "short optional"],
      ["Started", "stamp optional"],
      ["Took", "short number"],
      ["Id", "stamp optional"],
    ];
    const row = (it) => [
      outcome(it),
      h(
        "a",
        { href: href("session", { id: it.id }), "data-row": "" },
        it.task || "(no task)",
      ),
      it.mode,
      when(it.started_at),
      took(it),
      h("span.mono.dim", it.id),
    ];
    return pane(table(columns, found.sessions.map(row)), pager(found.next, "Older", "Newest"));
  },
};

export const session = {
  title: "Session",
  hasPast: true,
  tab: "sessions",
  toolbar: ({ id }) => h("h1", h("a", { href: href("sessions") }, "Sessions"), h("span.mono", id)),

  async render({ id, at, start }) {
    const found = await ask("session", { id, at, start });
    const lost = `Pruned or erased since: ${count(found.removed, "event")} from the time that it ran.`;
    const steps = found.steps.map((it) => step(it, href("state", { at: it.offset })));
    const changes = pane(
      h("h2", "What it changed, in order"),
      found.removed > 0 && h("p.notice", lost),
      moreOf(found.steps),
      steps.length ? steps : !found.removed && h("p.dim", "It changed no keys."),
      pager(found.next, "Later changes"),
    );
    const about = pane(
      h("p.task", found.task),
      found.is_cut && showMore(),
      facts([
        ["Result", outcome(found)],
        ["Exception", found.error && exception(found.error)],
        ["Mode", found.mode],
        ["Started", [`${when(found.started_at)} `, offsetLink(found.start)]],
        [
          (found.result ?? found.status) === "interrupted" ? "Last wrote" : "Ended",
          found.ended_at && [`${when(found.ended_at)} `, offsetLink(found.end)],
        ],
        ["Took", took(found)],
        ["Runs", found.runs.length > 1 && found.runs.map(run)],
        ...found.metadata.map(([name, text]) => [name, h("span.mono", text)]),
      ]),
      h(
        "p.pager",
        h(
          "a.button",
          { href: href("compare", { from: found.start, at: found.end ?? at }) },
          "Compare before and after",
        ),
        h("a.button", { href: href("events", { session: id, at: found.end ?? at }) }, "Its events"),
      ),
      undoOffer(found, found.runs.length > 1 ? "the last run listed here" : "this session"),
    );
    return split("with-lead", about, changes);
  },
};

export const ledger = {
  title: "Ledger",
  tab: "sessions",
  toolbar: () => [switcher("ledger"), h("span.hint", "PROGRESS.md, as the log has it.")],

  async render({ start }) {
    const { text, next } = await ask("ledger", { start });
    if (!text) return absent("ledger lines", "The ledger gains a line when a session ends.");
    const end = h("div", { "data-reveal": `line ${text.length}` });
    return pane(pager(next, "Earlier lines", "Latest"), h("pre.ledger", text), end);
  },
};
