import { duration, h, table } from "../../dom.js";
import { clientName, clipped, count, moment, reused, sessionLink } from "./rows.js";

const HEADS = ["Session", "Client", "Requests", "Reused", "Cache misses", "Models", "Last active", "Took", "Prefilled", "Out", "From"];

export const sessionTable = (sessions) => table(HEADS, sessions.map(cells), sessions.map((it) => `${it.session} ${it.key}`));

function cells(it) {
  const causes = Map.groupBy(it.misses, (cause) => cause.replace(/, from token \d+/, "").replace(/at turn \d+/, "in a turn"));
  return [
    sessionLink(it.session),
    clipped(clientName(it.client ?? ""), it.client),
    [count(it.requests), it.failures > 0 && h("span.bad", {}, `, ${it.failures} failed`)],
    reused(it.cache_tokens, it.prompt_tokens),
    causes.size ? [...causes].map(([cause, { length }]) => h(cause === "new" ? "div" : "div.bad", {}, `${length} × ${cause}`)) : "–",
    clipped(it.models.join(", ")),
    moment(Date.parse(it.last) / 1000),
    duration(it.duration_ms),
    count(it.prompt_tokens - it.cache_tokens),
    count(it.output_tokens),
    [it.remote_ip, it.key && ` (${it.key})`],
  ];
}
