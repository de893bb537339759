// Restores have no index. The log is searched for them, newest first, while the reader is idle.

import { onRoute } from "./address.js";
import { ask, era } from "./api.js";

const IDLE_MS = 400;
const STRETCH = 4000; // so few events that a step of the timeline never waits long behind them
const MOST_SEARCHED = 2_000_000; // events back from the end of what the timeline shows

export const restores = new Map(); // from the offset of one's last event to the offset it went to

let searched = null;
let searchedEra = null;
let wanted = null;
let lastMove = -Infinity;

onRoute(() => (lastMove = performance.now()));

async function idle() {
  do await new Promise((resolve) => setTimeout(resolve, 20));
  while (performance.now() - lastMove < IDLE_MS);
}

function forget() {
  [searchedEra, searched] = [era(), null];
  restores.clear();
}

export async function findRestores(low, high, onFound) {
  if (searchedEra !== era()) forget();
  const isRunning = wanted !== null;
  wanted = { low: Math.max(low, high - MOST_SEARCHED), high };
  if (isRunning) return;
  if (high - low > STRETCH) lastMove = performance.now(); // the view comes first
  try {
    do await idle();
    while (await searchOneStretch(onFound));
  } finally {
    wanted = null;
  }
}

async function searchOneStretch(onFound) {
  const { low, high } = wanted;
  if (!searched || high < searched.low || low > searched.high) searched = { low: high, high };
  const isNewer = high > searched.high;
  if (!isNewer && low >= searched.low) return false;
  const after = isNewer ? searched.high : Math.max(low, searched.low - STRETCH);
  const until = isNewer ? Math.min(high, after + STRETCH) : searched.low;
  const found = await ask("restores", { after, until });
  if (!searched) return true;
  searched = { low: Math.min(searched.low, after), high: Math.max(searched.high, until) };
  for (const { offset, source } of found) restores.set(offset, source);
  if (found.length) onFound();
  return true;
}
