// The views by the name in the address. Each is:
//
//   title, tab       its name, and the tab that it belongs under if it has none of its own
//   hasPast          whether it shows the point that the timeline is at
//   pagesToPoint     whether moving the point turns to the page that has it
//   isCostly         whether it is left alone when the log grows
//   kind, open(hit)  the kind that it shows, if any, and its address for a hit of the search
//   toolbar(params)  controls, which keep the focus while the view is redrawn
//   render(params)   a promise of its content

import { empty } from "../parts.js";
import { compare } from "./compare.js";
import { conversation, conversations } from "./conversations.js";
import { episodes } from "./episodes.js";
import { events } from "./events.js";
import { jobs } from "./jobs.js";
import { key } from "./key.js";
import { recording, recordingPair, recordings } from "./recordings.js";
import { search } from "./search.js";
import { ledger, session, sessions } from "./sessions.js";
import { state } from "./state.js";
import { storage } from "./storage.js";
import { thread, threads } from "./threads.js";

export const TABS = [
  "state",
  "compare",
  "events",
  "sessions",
  "threads",
  "recordings",
  "conversations",
  "episodes",
  "jobs",
  "storage",
];

const VIEWS = new Map(
  Object.entries({
    state,
    key,
    compare,
    events,
    sessions,
    session,
    ledger,
    threads,
    thread,
    recordings,
    recording,
    "recording-pair": recordingPair,
    conversations,
    conversation,
    episodes,
    jobs,
    storage,
    search,
  }),
);

const unknown = {
  title: "Not found",
  render: () => empty("There is no such view", "Choose one above."),
};

export const viewOfKind = (kind) => [...VIEWS.values()].find((view) => view.kind === kind);

export const viewOf = (name) => VIEWS.get(name) ?? unknown;
