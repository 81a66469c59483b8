// Finds what has every word of the filter, in any of its names or in its description.

import { stateName } from "./words.js";

const byName = new Intl.Collator(undefined, { numeric: true }).compare; // 9b comes before 14b.

export function search({ models, peers, selectors, pins }, query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const has = (...texts) => {
    const all = texts.flat().join("\n").toLowerCase();
    return words.every((word) => all.includes(word));
  };
  const pinnedTo = (...names) => Object.keys(pins).filter((pin) => names.includes(pins[pin]));
  const selecting = (name) => selectors.filter((it) => it.targets.includes(name)).map(({ id }) => id);

  const isWanted = (it) => has(
    it.id, it.name, it.description, it.aliases, it.groups, it.selectors, pinnedTo(it.id, ...it.aliases),
    stateName(it), it.kind, it.quantisation, it.backend);

  function narrowed(peer) {
    const matches = (names) => has(names, names.flatMap(selecting), pinnedTo(...names), peer.state);
    const found = peer.models.filter((model) => matches([`${peer.id}/${model}`, model]));
    return found.length || has(peer.id, peer.state) ? [{ ...peer, models: found }] : [];
  }

  return {
    models: models.filter(isWanted).sort((a, b) => byName(a.name || a.id, b.name || b.id)),
    peers: peers.flatMap(narrowed),
    selectors: selectors.filter((it) => has(it.id, it.name, it.description, pinnedTo(it.id))),
  };
}
