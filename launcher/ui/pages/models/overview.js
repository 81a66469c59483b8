// Keeps a page drawn from /api/overview.

import { get, keepFresh, whenever } from "../../api.js";

// Returns a function that draws again from the last answer, without asking for a new one.
export function watchOverview(signal, draw, query = {}) {
  let overview = null;
  const again = () => overview && draw(overview);
  whenever("loads", again, signal);
  keepFresh(async () => {
    overview = await get(`api/overview?${new URLSearchParams(query)}`, signal);
    again();
  }, signal, { on: ["modelStatus", "profileChanged", "acted"], every: 1000 });
  return again;
}
