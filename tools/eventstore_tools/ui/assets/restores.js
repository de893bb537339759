// Restores have no index. The log is searched for them, newest first, while the reader is idle.

import { onRoute } from "./address.js";
import { ask } from "./api.js";

const IDLE_MS = 400;
const MOST_SEARCHED = 2_000_000; // events back from the end of what the timeline shows

export const restores = new Map(); // from the offset of one's last event to the offset it went to

let searched = { low: 0, high: 0 };
let wanted = null;
let lastMove = -Infinity;

onRoute(() => (lastMove = performance.now()));

export async function findRestores(low, high, onFound) {
  const isRunning = wanted !== null;
  wanted = { low: Math.max(low, high - MOST_SEARCHED), high };
  if (isRunning) return;
  try {
    while (await searchOneStretch(onFound)) {
      do await new Promise((resolve) => setTimeout(resolve, 20));
      while (performance.now() - lastMove < IDLE_MS);
    }
  } finally {
    wanted = null;
  }
}

async function searchOneStretch(onFound) {
  const { low, high } = wanted;
  if (high < searched.low || high - searched.high > 1000) searched = { low: high, high };
  const isNewer = high > searched.high;
  if (!isNewer && low >= searched.low) return false;
  const stretch = isNewer ? { after: searched.high, until: high } : { after: low, until: searched.low };
  const found = await ask("restores", stretch);
  if (isNewer) searched.high = high;
  else searched.low = found.after;
  for (const { offset, source } of found.restores) restores.set(offset, source);
  if (found.restores.length) onFound();
  return true;
}
