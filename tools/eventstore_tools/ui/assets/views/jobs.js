// The jobs of a queue, newest first.

import { here, href } from "../address.js";
import { ask } from "../api.js";
import { h } from "../dom.js";
import { duration, number, when } from "../format.js";
import { absent, badge, choice, code, empty, pager, pane, segments, table } from "../parts.js";

const STATES = ["waiting", "running", "stalled", "completed", "failed"];
const COLUMNS = [
  ["State", "short"],
  ["Job"],
  ["Payload", "optional"],
  ["Result or error"],
  ["Attempts", "short number optional"],
  ["Submitted", "stamp optional"],
  ["Took", "short number optional"],
];

export const jobs = {
  title: "Jobs",
  toolbar: () =>
    choice("state", "State of jobs", [["", "In any state"], ...STATES.map((it) => [it, it])]),

  async render({ queue, state, start }) {
    const found = await ask("jobs", { queue, state, start });
    if (!found.queues.length)
      return absent(
        "jobs",
        "Submit one with ",
        code("WorkQueue(store, name).submit(key, payload)"),
        ".",
      );
    const queues = found.queues.map((it) => [
      here({ queue: it, start: null }),
      it,
      it === found.queue,
    ]);
    return pane(
      h("p.heading.wrapped", h("span.dim", "Queue"), segments(queues)),
      found.jobs.length
        ? table(COLUMNS, found.jobs.map(row))
        : empty("No such jobs are kept", "Choose another state or queue."),
      pager(found.next, "Older", "Newest"),
    );
  },
};

const row = (job) => [
  badge(job.state),
  h(
    "a",
    { href: href("events", { stream: job.stream, event: job.event, at: null }), "data-row": "" },
    h("span.offset", `#${number(job.id)} `),
    job.key,
  ),
  h("span.mono", job.payload),
  h("span.mono", job.outcome),
  h(
    "span",
    { title: job.worker && `Last run by ${job.worker}` },
    `${job.attempts} of ${job.max_attempts}`,
  ),
  when(job.submitted_at),
  job.ended_at && duration(job.submitted_at, job.ended_at),
];
