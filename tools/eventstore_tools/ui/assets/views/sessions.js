// Sessions: the list, what one of them changed, and the ledger.

import { href } from "../address.js";
import { ask } from "../api.js";
import { step } from "../changes.js";
import { h } from "../dom.js";
import { duration, when } from "../format.js";
import {
  badge,
  code,
  command,
  empty,
  facts,
  filter,
  offsetLink,
  pager,
  pane,
  segments,
  split,
  table,
} from "../parts.js";

const switcher = (current) =>
  segments([
    [href("sessions"), "Sessions", current === "sessions"],
    [href("ledger"), "Ledger", current === "ledger"],
  ]);

const took = ({ started_at, ended_at }) => ended_at && duration(started_at, ended_at);

const outcome = ({ result, status }) => badge(result ?? status);

export const sessions = {
  title: "Sessions",
  toolbar: () => [switcher("sessions"), filter("Filter by task, mode or result")],

  async render({ find, start }) {
    const found = await ask("sessions", { find, start });
    if (!found.sessions.length) {
      if (find)
        return empty("No session matches", "The filter looks at ids, tasks, modes and results.");
      return empty(
        "No sessions yet",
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
        { href: href("session", { id: it.id, at: it.end }), "data-row": "" },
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
  tab: "sessions",
  toolbar: ({ id }) => h("h1", h("a", { href: href("sessions") }, "Sessions"), h("span.mono", id)),

  async render({ id, start }) {
    const found = await ask("session", { id, start });
    const steps = found.steps.map((it) => step(it, href("state", { at: it.offset })));
    const changes = pane(
      h("h2", "What it changed, in order"),
      steps.length ? steps : h("p.dim", "It changed no keys."),
      pager(found.next, "Later changes"),
    );
    const about = pane(
      h("p.task", found.task),
      facts([
        ["Result", outcome(found)],
        ["Mode", found.mode],
        ["Started", [`${when(found.started_at)} `, offsetLink(found.start)]],
        ["Ended", found.ended_at && [`${when(found.ended_at)} `, offsetLink(found.end)]],
        ["Took", took(found)],
        ...found.metadata.map(([name, text]) => [name, h("span.mono", text)]),
      ]),
      h(
        "p.pager",
        h(
          "a.button",
          { href: href("compare", { from: found.start, at: found.end }) },
          "Compare before and after",
        ),
        h("a.button", { href: href("events", { session: id, at: found.end }) }, "Its events"),
      ),
      command("To bring the keys back to its start:", found.restore),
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
    if (!text) return empty("The ledger is empty", "It gains a line when a session ends.");
    return pane(pager(next, "Earlier lines", "Latest"), h("pre.ledger", text));
  },
};
