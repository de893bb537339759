// The address is the page's whole state: #/VIEW?NAME=VALUE&…

const listeners = [];
let pendingWrite;
let knownHash = location.hash;

export let route = read();

/** Each value is escaped as the inside of a JSON string, since a URL cannot hold all of Unicode. */
export function encode(params) {
  const given = Object.entries(params).filter(([, value]) => value !== null && value !== undefined);
  const escaped = given.map(([name, value]) => [name, JSON.stringify(String(value)).slice(1, -1)]);
  return new URLSearchParams(escaped).toString();
}

function decode(text) {
  try {
    return JSON.parse(`"${text}"`);
  } catch {
    return text;
  }
}

function read() {
  const [, view, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  const pairs = [...new URLSearchParams(query)].map(([name, value]) => [name, decode(value)]);
  return { view: view || "state", params: Object.fromEntries(pairs) };
}

/** The address of a view. The point and the zoom come along, unless others are given. */
export function href(view, params = {}) {
  const query = encode({ at: route.params.at, zoom: route.params.zoom, ...params });
  return `#/${view}${query && "?"}${query}`;
}

/** The address of this view, with some parameters changed. */
export const here = (changes) => href(route.view, { ...route.params, ...changes });

export function go(address) {
  if (pendingWrite) write();
  location.hash = address;
}

/** Change parameters without adding to the history. */
export function adjust(changes) {
  route = { view: route.view, params: { ...route.params, ...changes } };
  pendingWrite ??= setTimeout(write, 350); // browsers refuse a flood of these
  for (const listener of listeners) listener();
}

function write() {
  cancelWrite();
  if (location.hash !== knownHash) return; // the reader has left, and `hashchange` is on its way
  history.replaceState(null, "", here({}));
  knownHash = location.hash;
}

function cancelWrite() {
  clearTimeout(pendingWrite);
  pendingWrite = undefined;
}

export const onRoute = (listener) => listeners.push(listener);

addEventListener("click", () => pendingWrite && write(), { capture: true });
addEventListener("hashchange", () => {
  cancelWrite();
  knownHash = location.hash;
  route = read();
  for (const listener of listeners) listener();
});
