// Words what an activity row holds, for every page that shows one.

import { link } from "../../address.js";
import { duration, h } from "../../dom.js";

export const PHASES = { queue_ms: "Queue", load_ms: "Load", prefill_ms: "Prefill", generation_ms: "Generation" };

export const phases = (times = {}) => Object.entries(PHASES).map(([key, name]) => [name, times[key]]);
export const phasesText = (times) => phases(times).filter(([, ms]) => ms).map(([name, ms]) => `${name.toLowerCase()} ${duration(ms)}`).join(", ");
export const count = (value) => (value > 0 ? Math.round(value).toLocaleString() : "–");
export const hasFailed = (row) => row.resp_status_code >= 400 || Boolean(row.error_msg);
export const iso = (seconds) => new Date(seconds * 1000).toISOString();
export const clipped = (text, title = text) => h("span.clipped", { title: title ?? "" }, text || "–");

// Older rows have only their end, to the second.
export const arrival = (row) => row.arrived_us / 1e6 || Date.parse(row.timestamp) / 1000 - row.duration_ms / 1000;

// One token comes with the prefill, so older rows give it a speed of a million.
export const outputSpeed = ({ tokens }) => (tokens.output_tokens === 1 ? -1 : tokens.tokens_per_second);

// A User-Agent begins with the program's name and version.
export const clientName = (agent = "") => (agent.startsWith("Mozilla/") ? "Browser" : agent.split(" (")[0]);

export const reused = (cached, prompt) => (prompt > 0 && cached >= 0 ? `${Math.floor((100 * cached) / prompt)}%` : "–");

export const sessionLink = (session) => (session ? h("a", { href: link("activity", { session }), title: session }, session.length > 13 ? `…${session.slice(-8)}` : session) : "–");

export const logLink = (source, from, to) => link("logs", { source, start: iso(from - 120), end: iso(to + 10) });

export function moment(seconds) {
  const when = new Date(seconds * 1000);
  return when.toDateString() === new Date().toDateString() ? when.toLocaleTimeString() : when.toLocaleString();
}
