// Keeps a page's filters in the address, as in #/logs?source=qwen, so that a reload keeps them.

export function place() {
  const [path, query = ""] = location.hash.split(/\?(.*)/s);
  const [, page, id] = path.split("/");
  return { path, page, id, filters: new URLSearchParams(query) };
}

export const filter = (name) => place().filters.get(name) ?? "";

// An empty value removes the filter. This neither adds to the history nor shows the page anew.
export function setFilters(changes) {
  const { path, filters } = place();
  for (const [name, value] of Object.entries(changes)) {
    if (value) filters.set(name, value);
    else filters.delete(name);
  }
  history.replaceState(null, "", `${path || "#/models"}${filters.size ? `?${filters}` : ""}`);
}

export const link = (page, filters = {}) => `#/${page}${Object.keys(filters).length ? `?${new URLSearchParams(filters)}` : ""}`;
