// A thread's steps as a tree: each branch keeps to a lane, and a fork opens another.

import { svg } from "./dom.js";

export const ROW_HEIGHT = 28;
const [LANE_WIDTH, NARROW_LANE_WIDTH, MOST_WIDE_LANES] = [14, 8, 8];

/** The lane and the row of each step, oldest first. A first child goes on in its parent's lane. */
function layOut(steps) {
  const places = new Map();
  const lastRows = []; // of each lane
  const continued = new Set();
  steps.forEach(({ checkpoint_id, parent_id }, row) => {
    const parent = places.get(parent_id);
    let lane = parent?.lane;
    if (!parent || continued.has(parent)) {
      const isFree = (last, n) =>
        last < (parent?.row ?? row) && !awaitsChild(last) && n !== parent?.lane;
      lane = lastRows.findIndex(isFree);
      if (lane < 0) lane = lastRows.length;
    }
    continued.add(parent);
    lastRows[lane] = row;
    places.set(checkpoint_id, { lane, row, parent });
  });
  return { places: [...places.values()], lanes: lastRows.length };

  function awaitsChild(row) {
    return steps[row].children > 0;
  }
}

/** The picture, and the rows of the steps that led to the chosen one. */
export function graph(steps, chosenId) {
  const { places, lanes } = layOut(steps);
  const laneWidth = lanes > MOST_WIDE_LANES ? NARROW_LANE_WIDTH : LANE_WIDTH;
  const centre = ({ lane, row }) => [(lane + 1) * laneWidth, (row + 0.5) * ROW_HEIGHT];
  const chosen = places[steps.findIndex((it) => it.checkpoint_id === chosenId)];
  const ancestry = new Set();
  for (let place = chosen; place; place = place.parent) ancestry.add(place.row);
  const taken = (place) => ancestry.has(place.row) && "taken";

  function edge(place) {
    const [[x0, y0], [x1, y1]] = [centre(place.parent), centre(place)];
    const d = `M${x0} ${y0}C${x1} ${y0} ${x1} ${y0 + 6} ${x1} ${y0 + ROW_HEIGHT / 2}V${y1}`;
    return svg("path", { d, class: taken(place) });
  }
  function dot(place) {
    const [cx, cy] = centre(place);
    return svg("circle", { cx, cy, r: place === chosen ? 5 : 3, class: taken(place) });
  }
  const box = {
    width: (lanes + 1) * laneWidth,
    height: steps.length * ROW_HEIGHT,
    "aria-hidden": true,
  };
  const picture = svg(
    "svg.graph",
    box,
    places.filter((it) => it.parent).map(edge),
    places.map(dot),
  );
  return { picture, ancestry };
}
