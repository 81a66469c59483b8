// Draws a bar for each pool of memory, with a part for each model that holds some.

import { h, size } from "../../dom.js";

const OTHERS = "ink-4";

export function pools({ pools }) {
  const holders = [...new Set(pools.flatMap((it) => Object.keys(it.models)))].sort();
  const inkOf = (model) => `ink-${holders.indexOf(model) % 4}`;
  return h("div.pools", {}, pools.map((pool) => bar(pool, inkOf)));
}

export function heldBy(model, { pools }) {
  const holding = pools.filter((it) => Object.hasOwn(it.models, model));
  return holding.map((it) => `${size(it.models[model])} of ${shortName(it)}`).join(", ");
}

const shortName = (pool) => (pool.name === "host" ? pool.label : pool.name);

function bar(pool, inkOf) {
  const parts = Object.entries(pool.models).map(([model, bytes]) => [model, bytes, inkOf(model)]);
  if (pool.other_bytes) parts.push(["everything else", pool.other_bytes, OTHERS]);
  // Two models that map one file are each charged for it, so the parts can exceed the whole.
  const used = Math.min(parts.reduce((sum, [, bytes]) => sum + bytes, 0), pool.total_bytes);
  const words = `${size(used)} of ${size(pool.total_bytes)}`;
  const card = [pool.label !== shortName(pool) && pool.label, pool.is_within_host && "shares the RAM"];
  const percent = (bytes) => (100 * bytes) / pool.total_bytes;
  const meter = { role: "meter", ariaLabel: shortName(pool), ariaValueNow: percent(used), ariaValueText: words };
  const width = (bytes) => ({ width: `${percent(bytes)}%` });
  return h("div.card.pool", { "data-key": pool.name },
    h("div.caption", {},
      h("strong", {}, shortName(pool)),
      h("span.faint", {}, card.filter(Boolean).join(", ")),
      h("span", {}, words)),
    h("div.gauge", meter, parts.map(([name, bytes, ink]) => h(`span.${ink}`, { title: name, style: width(bytes) }))),
    h("div.holders.faint", {}, parts.map(([name, bytes, ink]) => h(`span.key.${ink}`, {}, `${name} ${size(bytes)}`))));
}
