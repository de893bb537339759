// LangGraph threads: the list, and one thread at one of its steps.

import { adjust, here, href } from "../address.js";
import { ask } from "../api.js";
import { fields } from "../changes.js";
import { halt, message } from "../conversation.js";
import { h } from "../dom.js";
import { count, number, size, when } from "../format.js";
import { graph } from "../graph.js";
import {
  absent,
  badge,
  choice,
  code,
  empty,
  facts,
  filter,
  pager,
  pane,
  segments,
  showMore,
  split,
  table,
} from "../parts.js";
import { tree } from "../tree.js";

const COLUMNS = [
  ["Thread", "third"],
  ["Begins", "optional"],
  ["", "marks"],
  ["Tokens", "short number optional"],
  ["Steps", "short number"],
  ["Updated", "stamp optional"],
];

const SHOWN = [
  ["", "All"],
  ["1", "Only with tool errors"],
];

export const tokens = ({ input_tokens, output_tokens }) =>
  input_tokens + output_tokens > 0 &&
  h(
    "span",
    { title: `${number(input_tokens)} in, ${number(output_tokens)} out` },
    number(input_tokens + output_tokens),
  );

export const threads = {
  title: "Threads",
  hasPast: true,
  toolbar: () => [filter("Ids that begin with…"), choice("errors", "Which threads", SHOWN)],

  async render({ at, find, errors, start }) {
    const found = await ask("threads", { at, find, errors, start });
    const lost = `${count(found.pruned, "thread")} left out: the state at this point was pruned.`;
    if (!found.threads.length) {
      if (found.pruned && found.next === null) return empty("No threads to show", lost);
      if (errors) {
        const among = found.next || start ? "these threads" : find ? "such a thread" : "any thread";
        return pane(empty(`No tool failed in ${among}`), pager(found.next, "Older", "Newest"));
      }
      if (find) return empty("No thread's id begins so", "The filter is exact, and minds case.");
      return absent(
        "threads",
        "Compile a LangGraph graph with ",
        code("checkpointer=EventLogSaver(store)"),
        ".",
      );
    }
    const address = ({ id, first_error }) =>
      href("thread", { id, event: errors ? first_error : null });
    const row = (it) => [
      h("a.mono", { href: address(it), "data-row": "" }, it.id),
      it.opening,
      [
        it.errors > 0 && badge(count(it.errors, "tool error"), "bad"),
        it.halts?.map((kind) => (kind === "error" ? badge("error") : badge("interrupted", "warn"))),
        it.due?.length > 0 && !it.halts.length && badge(`next: ${it.due.join(", ")}`, "busy"),
        it.is_partial && badge("unreadable"),
      ],
      tokens(it),
      number(it.steps),
      when(it.updated),
    ];
    return pane(
      found.pruned > 0 && h("p.notice", lost),
      table(COLUMNS, found.threads.map(row)),
      pager(found.next, "Older", "Newest"),
    );
  },
};

export const thread = {
  title: "Thread",
  tab: "threads",
  hasPast: true,
  kind: "thread",
  open: ({ parts, offset, snippet }) =>
    href("thread", { id: parts[0], event: offset, mark: snippet[1] }),
  toolbar: ({ id }) => [
    h("h1", h("a", { href: href("threads") }, "Threads"), h("span.mono", id)),
    choice("errors", "Which steps", SHOWN),
    h("span.hint", h("kbd", "j"), " ", h("kbd", "k"), " move through the steps."),
  ],

  async render({ id, namespace, step, at, start, event, errors, mark }) {
    const found = await ask("thread", { id, namespace, step, at, start, event, errors, mark });
    if (event && found.step) {
      namespace = found.step.namespace;
      adjust({ ...place(found.step), event: null });
    }
    if (!found.step) {
      const why = found.problem
        ? empty("This step has been pruned", found.problem)
        : empty(
            "No step up to this point",
            "The thread began later, or its earlier steps were pruned.",
          );
      return split("with-lead", steps(found, namespace, errors), pane(why));
    }
    const where = { id, namespace, step: found.step.checkpoint_id };
    const load = (path, start) => ask("thread-value", { ...where, path: path.join("."), start });
    const source = { id: JSON.stringify([id, namespace]), version: where.step, load };
    return split(
      "thread",
      steps(found, namespace, errors),
      conversation(found, source),
      details(found, source),
    );
  },
};

const place = ({ namespace, checkpoint_id, offset }) => ({
  namespace: namespace || null,
  step: checkpoint_id,
  at: String(offset),
  start: null,
});

const SOURCES = new Map([
  ["input", "input"],
  ["update", "manual update"],
  ["fork", "fork"],
]);

const makerOf = ({ nodes, source }) => nodes.join(", ") || SOURCES.get(source);

/** A namespace is NODE:TASK for each graph on the way down, joined by "|". */
const nodesOf = (namespace) => namespace.replace(/:[^|]*/g, "").replaceAll("|", " › ");

function steps(found, namespace, onlyErrors) {
  const { steps, total_steps, subgraphs, total_subgraphs, step: chosen } = found;
  const { picture, ancestry } = graph(steps, chosen?.checkpoint_id);
  function row(it, n) {
    const isChosen = it.checkpoint_id === chosen?.checkpoint_id;
    return h(
      "a.turn",
      {
        href: here(place(it)),
        title: it.said?.text,
        "data-row": "",
        "data-key": it.offset,
        class: !onlyErrors && !ancestry.has(n) && "dim",
        "aria-current": isChosen && "true",
        "data-reveal": isChosen && `turn ${it.offset}`,
      },
      h("span.offset", String(it.step ?? "")),
      h("span.clipped.maker", makerOf(it) ?? "step"),
      it.said && h("span.clipped.gist", it.said.text || it.said.role),
      it.said?.is_error && badge("error"),
      it.children > 1 && badge("forks", "busy"),
    );
  }
  const graphs = [
    [here({ namespace: null, step: null, start: null }), "Main graph", !namespace],
    ...subgraphs.map((it) => [
      here(place(it)),
      [
        h("span.offset", `#${number(it.offset)} `),
        nodesOf(it.namespace),
        it.has_errors && [" ", badge("error")],
      ],
      it.namespace === namespace,
    ]),
  ];
  return pane(
    h(
      "h2",
      steps.length < total_steps ? `${steps.length} of ${number(total_steps)} steps` : "Steps",
    ),
    subgraphs.length > 0 && h("div.graphs", segments(graphs)),
    total_subgraphs > subgraphs.length &&
      showMore(`${count(total_subgraphs - subgraphs.length, "more run")} of subgraphs`),
    found.is_cut && showMore("Show more steps"),
    h("div.turns", onlyErrors ? h("span") : picture, h("div", steps.map(row))),
  );
}

const unreducedNotice = (channels) =>
  channels.length > 0 &&
  h(
    "p.notice.warn.unreduced",
    "Only the graph has the reducer of ",
    h("span.mono", channels.join(", ")),
    ". Shown here is what was written to it, which may not be its value.",
  );

const origin = (step) =>
  step && h("a.offset", { href: here(place(step)), title: "Go to its step" }, `step ${step.step}`);

function conversation(found, source) {
  const { messages, halts, next, step, unreduced } = found;
  const marked = messages.findIndex((it) => it.is_fresh && it.is_marked);
  const fresh = marked < 0 ? messages.findIndex((it) => it.is_fresh) : marked;
  const isStopped = found.is_latest && found.due.length > 0;
  const isHalted = halts.some((it) => it.status === "pending");
  const shown = isHalted || (isStopped && marked < 0) ? -1 : fresh < 0 ? messages.length - 1 : fresh;
  const spent = tokens(found);
  return pane(
    h("h2", "Conversation", spent && h("span.dim", spent, " tokens in the thread")),
    unreducedNotice(unreduced),
    pager(next, "Earlier messages", "Latest"),
    messages.map((it, n) => message(it, source, n === shown && step.checkpoint_id, origin(it.origin))),
    !messages.length && h("p.dim", "The state holds no messages at this step."),
    halts.map((it) => halt(it, step.checkpoint_id)),
    isStopped &&
      h(
        "p.notice.due",
        { "data-reveal": !isHalted && marked < 0 && `due ${step.checkpoint_id}` },
        h("b", "Not finished. "),
        "Next to run: ",
        h("span.mono", found.due.join(", ")),
      ),
  );
}

function details({ step, due, diff, channels, unreduced }, source) {
  const changed =
    diff && (diff.fields.length ? fields(diff) : h("p.dim", "Nothing."));
  return pane(
    unreducedNotice(unreduced),
    h("h2", "What this step changed"),
    changed ?? h("p.notice", "The step before it has been pruned."),
    h("h2", "State"),
    h(
      "div.tree",
      channels.map((it, n) => tree(it.label, it, source, [n])),
    ),
    h("h2", "Checkpoint"),
    facts([
      ["Made by", makerOf(step)],
      ["Next", due.join(", ") || "nothing"],
      ["Time", `${when(step.time)} UTC`],
      ["Size", size(step.size_bytes)],
      ["Id", h("span.mono", step.checkpoint_id)],
    ]),
  );
}
