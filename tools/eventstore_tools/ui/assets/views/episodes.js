// Episodes and introspection records, newest first.

import { href } from "../address.js";
import { ask } from "../api.js";
import { h } from "../dom.js";
import { when } from "../format.js";
import { code, empty, filter, offsetLink, pager, pane, segments, sessionLink } from "../parts.js";
import { eventSource, unfolded } from "../tree.js";

export const episodes = {
  title: "Episodes",
  hasPast: true,
  toolbar: ({ of }) => [
    segments([
      [href("episodes"), "Episodes", !of],
      [href("episodes", { of: "introspections" }), "Introspections", Boolean(of)],
    ]),
    filter("Filter by content"),
  ],

  async render({ of, at, find, start }) {
    const found = await ask("episodes", { of, at, find, start });
    const noun = of ? "introspection" : "episode";
    const lost = `Some ${noun}s have been pruned or erased.`;
    if (!found.episodes.length) {
      if (found.is_partial) return empty(`No ${noun} ${find ? "matches" : "remains here"}`, lost);
      if (find) return empty(`No ${noun} matches`, "Try fewer words, or a later point.");
      return empty(
        `No ${noun}s${at ? " up to this point" : " yet"}`,
        "Record one with ",
        code(`state.record_${noun}(data)`),
        ".",
      );
    }
    return pane(found.is_partial && h("p.notice", lost), found.episodes.map(row), pager(found.next, "Older", "Newest"));
  },
};

const row = ({ offset, time, session, node }) =>
  h(
    "div.difference",
    { "data-key": offset },
    h(
      "div.stacked",
      h("span", offsetLink(offset), " ", h("time", when(time))),
      sessionLink(session),
    ),
    unfolded(node, eventSource(offset)),
  );
