// Whether the log verifies, and where its bytes are.

import { href } from "../address.js";
import { ask, log } from "../api.js";
import { fill, h, svg } from "../dom.js";
import { count, number, size } from "../format.js";
import { code, failure, pane } from "../parts.js";

const MOST_EVENTS_UNASKED = 100_000;

/** Where a group leads if its kind has a view of its own. Any other leads to its events. */
const OWN_VIEWS = new Map([
  ["namespace", (name) => href("state", { find: `${name}/` })],
  ["thread", (id) => href("thread", { id })],
]);

export const storage = {
  title: "Storage",
  isCostly: true,
  toolbar: () => h("span.hint", "Measured when this view was opened, and after each removal."),
  render: () =>
    pane(report("verify", "Verify the log", verdict), report("usage", "Measure the store", usage)),
};

/** Each report reads the whole log, so on a long one it waits to be asked for. */
function report(name, title, show) {
  const holder = h("div.report", { "data-whole": "", "data-version": performance.now() });
  async function run() {
    fill(
      holder,
      h("p.notice", { role: "status" }, `${title}: reading ${count(log.head, "event")}…`),
    );
    fill(holder, await ask(name).then(show, failure));
  }
  if (log.head <= MOST_EVENTS_UNASKED) run();
  else
    fill(
      holder,
      h(
        "p.notice.lead",
        h("button", { onclick: run }, title),
        `This reads all ${count(log.head, "event")}.`,
      ),
    );
  return holder;
}

function verdict(report) {
  const { problem, offset, events, holes, is_mendable, fingerprint, unchecked } = report;
  if (problem !== null) {
    const advice = is_mendable
      ? ["Only derived state is wrong: run ", code("eventstore replay --rebuild"), "."]
      : "Compare it with a backup.";
    const where = offset === null ? "" : ` at #${number(offset)}`;
    return h(
      "div.notice.bad",
      h("b", `The log does not verify${where}`),
      h("div", problem),
      h("div", advice),
    );
  }
  return h(
    "div.notice.good",
    h("b", "The log verifies"),
    h(
      "div",
      `The chain of hashes holds over ${count(events, "event")}`,
      holes > 0 && ` and ${count(holes, "explained removal")}`,
      ".",
    ),
    h("div.dim", "Fingerprint ", h("span.mono", fingerprint)),
    report.extract_of !== null &&
      h("div", "This is an extract of the log ", h("span.mono", report.extract_of)),
    unchecked.length > 0 &&
      h(
        "div.dim",
        `Checked by checksum alone, since their code is not here: ${unchecked.join(", ")}`,
      ),
  );
}

function usage(found) {
  const figure = (value, title) => h("div.figure", h("b", value), h("span.dim", title));
  return [
    h(
      "div.figures",
      figure(size(found.size_bytes), "on disk, with indexes and free space"),
      figure(size(found.stored_bytes), "of events and hashes, shared and compressed"),
      figure(size(found.value_bytes), "of values, counted as full copies"),
      figure(number(found.events), `events, and ${number(found.removed_events)} removed`),
    ),
    h(
      "div.charts",
      bars("By kind", found.kinds, (kind) =>
        href("events", {
          find: kind.startsWith("$") ? kind : null,
          kind: kind.startsWith("$") ? null : "own",
        }),
      ),
      bars("Largest streams", found.streams, (stream) => href("events", { stream })),
      found.groups.map(([group, pairs]) =>
        bars(`Largest ${group}s`, pairs, OWN_VIEWS.get(group) ?? ((find) => href("events", { find }))),
      ),
    ),
  ];
}

function bars(title, pairs, addressOf) {
  const row = ([name, bytes]) =>
    h(
      "a.share",
      { href: addressOf(name) },
      h("span.mono.clipped", name),
      svg(
        "svg",
        { height: 8, "aria-hidden": true },
        svg("rect", { width: `${(100 * bytes) / pairs[0][1]}%`, height: 8, rx: 2 }),
      ),
      h("span.number", size(bytes)),
    );
  return pairs.length > 0 && h("div", h("h2", title), pairs.map(row));
}
