// Asking the server.

import { encode, route } from "./address.js";

export class ApiError extends Error {
  constructor(kind, message) {
    super(message);
    this.kind = kind;
  }
}

const STOPPED =
  "The server does not answer. Start `eventstore ui` again, and open its new address.";

export async function ask(name, params = {}) {
  const query = encode({ detail: route.params.detail, ...params });
  const response = await fetch(`api/${name}?${query}`).catch(() => {
    throw new ApiError("Offline", STOPPED);
  });
  if (response.ok && name === "about") log.edition = response.headers.get("edition");
  if (response.ok) return response.json();
  const text = await response.text();
  if (!response.headers.get("content-type")?.includes("json")) throw new ApiError("Refused", text);
  const { error, message } = JSON.parse(text);
  throw new ApiError(error, message);
}

/**
 * What is known of the store. `removal` is the offset of its last pruning or erasure, `edition`
 * changes when the store is replaced by another, and `marks` is the timeline as last fetched.
 */
export const log = { location: "", head: 0, removal: 0, edition: "", kinds: [], marks: null };

/** While this stays the same, so does every event that was read. */
export const era = () => `${log.edition} ${log.removal}`;
