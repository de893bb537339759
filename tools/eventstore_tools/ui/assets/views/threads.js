// LangGraph threads: the list, and one thread at one of its steps.

import { here, href } from "../address.js";
import { ask } from "../api.js";
import { fields } from "../changes.js";
import { halt, message } from "../conversation.js";
import { h } from "../dom.js";
import { number, size, when } from "../format.js";
import { graph } from "../graph.js";
import {
  badge,
  code,
  empty,
  facts,
  filter,
  pager,
  pane,
  segments,
  split,
  table,
} from "../parts.js";
import { tree } from "../tree.js";

const COLUMNS = [
  ["Thread", "third"],
  ["Begins", "optional"],
  ["", "short"],
  ["Steps", "short number"],
  ["Updated", "stamp optional"],
];

export const threads = {
  title: "Threads",
  toolbar: () => filter("Ids that begin with…"),

  async render({ find, start }) {
    const found = await ask("threads", { find, start });
    if (!found.threads.length) {
      if (find) return empty("No thread's id begins so", "The filter is exact, and minds case.");
      return empty(
        "No threads yet",
        "Compile a LangGraph graph with ",
        code("checkpointer=EventLogSaver(store)"),
        ".",
      );
    }
    const row = ({ id, opening, halt, steps, updated }) => [
      h("a.mono", { href: href("thread", { id, at: null }), "data-row": "" }, id),
      opening,
      halt && (halt === "error" ? badge("error") : badge("interrupted", "warn")),
      number(steps),
      when(updated),
    ];
    return pane(table(COLUMNS, found.threads.map(row)), pager(found.next, "Older", "Newest"));
  },
};

export const thread = {
  title: "Thread",
  tab: "threads",
  hasPast: true,
  toolbar: ({ id }) => [
    h("h1", h("a", { href: href("threads") }, "Threads"), h("span.mono", id)),
    h("span.hint", h("kbd", "j"), " ", h("kbd", "k"), " move through the steps."),
  ],

  async render({ id, namespace, step, at, start }) {
    const found = await ask("thread", { id, namespace, step, at, start });
    if (!found.step) {
      const why = found.problem
        ? empty("This step has been pruned", found.problem)
        : empty(
            "No step up to this point",
            "The thread began later, or its earlier steps were pruned.",
          );
      return split("with-lead", steps(found, namespace), pane(why));
    }
    const where = { id, namespace, step: found.step.checkpoint_id };
    const load = (path, start) => ask("thread-value", { ...where, path: path.join("."), start });
    const source = { id, version: where.step, load };
    return split(
      "thread",
      steps(found, namespace),
      conversation(found, source),
      details(found, source),
    );
  },
};

const SOURCES = new Map([
  ["input", "input"],
  ["update", "manual update"],
  ["fork", "fork"],
]);

const nameOf = ({ nodes, source }) => nodes.join(", ") || SOURCES.get(source) || "step";

/** A namespace is NODE:TASK for each graph on the way down, joined by "|". */
const nodesOf = (namespace) => namespace.replace(/:[^|]*/g, "").replaceAll("|", " › ");

function steps({ steps, total_steps, subgraphs, step: chosen }, namespace) {
  const { picture, ancestry } = graph(steps, chosen?.checkpoint_id);
  function row(it, n) {
    const isChosen = it.checkpoint_id === chosen?.checkpoint_id;
    const address = here({ step: it.checkpoint_id, at: it.offset, start: null });
    return h(
      "a.turn",
      {
        href: address,
        "data-row": "",
        class: !ancestry.has(n) && "dim",
        "aria-current": isChosen && "true",
        "data-reveal": isChosen && `turn ${it.offset}`,
      },
      h("span.offset", String(it.step ?? "")),
      h("span.clipped", nameOf(it)),
      it.children > 1 && badge("forks", "busy"),
    );
  }
  const graphs = [
    [here({ namespace: null, step: null, start: null }), "Main graph", !namespace],
    ...subgraphs.map((it) => [
      here({ namespace: it.namespace, step: it.checkpoint_id, at: it.offset, start: null }),
      [h("span.offset", `#${number(it.offset)} `), nodesOf(it.namespace)],
      it.namespace === namespace,
    ]),
  ];
  return pane(
    h(
      "h2",
      steps.length < total_steps ? `${steps.length} of ${number(total_steps)} steps` : "Steps",
    ),
    subgraphs.length > 0 && h("div.graphs", segments(graphs)),
    h("div.turns", picture, h("div", steps.map(row))),
  );
}

function conversation({ messages, halts, next, step }, source) {
  const fresh = messages.findIndex((it) => it.is_fresh);
  const shown = halts.length ? -1 : fresh < 0 ? messages.length - 1 : fresh;
  return pane(
    h("h2", "Conversation"),
    pager(next, "Earlier messages", "Latest"),
    messages.map((it, n) => message(it, source, n === shown && step.checkpoint_id)),
    !messages.length && h("p.dim", "The state holds no messages at this step."),
    halts.map((it) => halt(it, step.checkpoint_id)),
  );
}

function details({ step, diff, channels }, source) {
  const changed =
    diff && (diff.fields.length ? h("div.brief", fields(diff)) : h("p.dim", "Nothing."));
  return pane(
    h("h2", "What this step changed"),
    changed ?? h("p.notice", "The step before it has been pruned."),
    h("h2", "State"),
    h(
      "div.tree",
      channels.map((it, n) => tree(it.label, it, source, [n])),
    ),
    h("h2", "Checkpoint"),
    facts([
      ["Made by", nameOf(step)],
      ["Time", `${when(step.time)} UTC`],
      ["Size", size(step.size_bytes)],
      ["Id", h("span.mono", step.checkpoint_id)],
    ]),
  );
}
