// Draws a lane for each model: its states, its failures, and the requests that waited for it.

import { link } from "../../address.js";
import { duration, empty, h, table } from "../../dom.js";
import { axis, percent } from "./charts.js";
import { arrival, clientName, hasFailed, logLink, moment, phasesText } from "./rows.js";

const INKS = { starting: 1, warming: 1, ready: 2, draining: 3, stopping: 4 };
const FAILURES = { failed: "failed to start", crashed: "crashed", killed: "ended with the launcher" };
const LEGEND = { Loading: "ink-1", Ready: "ink-2", Draining: "ink-3", Stopping: "ink-4", "A request waited": "ink-0", "It waits now": "ink-0.current", "It then failed": "ink-bad" };
const NARROWEST = 1; // This is in percent, and keeps a short wait large enough to click.
const MOST_ROWS = 12;

export function finishedWait(row) {
  const { queue_ms: queue = 0, load_ms: load = 0 } = row.times ?? {};
  const outcome = hasFailed(row) ? `, and ended with ${row.resp_status_code}` : "";
  const who = `#${row.id} ${clientName(row.client)}`.trim();
  const title = `${who} waited ${duration(queue + load)} (${phasesText({ queue_ms: queue, load_ms: load })})${outcome}`;
  return { model: row.model, from: arrival(row), to: arrival(row) + (queue + load) / 1000, who, title, href: `#/activity/${row.id}`, ink: outcome ? "ink-bad" : "ink-0" };
}

export function currentWait(request, now) {
  const [who, from] = [clientName(request.client) || "A request", Date.parse(request.timestamp) / 1000];
  if (request.state !== "queued") { // It has no row until it ends, which may be minutes away.
    const title = `${who} waited ${duration(request.waited_ms)}, and is still running`;
    return { model: request.model, from, to: from + request.waited_ms / 1000, who, title, href: "#/activity", ink: "ink-0" };
  }
  const title = `${who} has been waiting for ${duration(Math.max(now - from, 0) * 1000)}`;
  return { model: request.model, from, to: now, who, title, href: "#/activity", ink: "ink-0.current" };
}

export function lanes(changes, launcher, waits, span) {
  const [states, waiting] = [changes, waits.filter((it) => it.to > span.start && it.from < span.end)].map((all) => Map.groupBy(all, (it) => it.model));
  const drawn = [...new Set([...states.keys(), ...waiting.keys()])].sort().flatMap((model) => lane(model, states.get(model) ?? [], waiting.get(model) ?? [], span));
  const gaps = launcher.map((it, at) => it.state !== "started" && block("span.ink-4", it.time, launcher[at + 1]?.time ?? span.end, span, `not running (${it.state})`));
  if (gaps.some(Boolean)) drawn.push(h("span.faint", {}, "Launcher not running"), h("div.lane", {}, h("div.track", {}, gaps)));
  if (!drawn.length) return empty("No model has been loaded in this time.");
  const legend = h("div.bar.faint", {}, Object.entries(LEGEND).map(([name, ink]) => h(`span.key.${ink}`, {}, name)), h("span", {}, h("span.bad", {}, "✕"), " A crash or a failed start"));
  return h("section.card", {}, h("div.lanes", {}, drawn, h("span"), axis(span)), legend);
}

// A finger cannot hover over a mark, so each is also listed.
export function failures(changes, launcher, span) {
  const killed = launcher.filter((it) => it.state === "killed").map((it) => ({ ...it, cause: "It was killed, or the machine went down, after this last sign of life." }));
  const all = [...changes.filter((it) => it.cause), ...killed].filter((it) => it.time >= span.start).sort((a, b) => b.time - a.time);
  return all.length > 0 && table(["Failure", "Time", "Cause"], all.slice(0, 50).map((it) => [
    h("a", { href: logLink(it.model ?? "proxy", it.time, it.time) }, it.model ? `${it.model} ${FAILURES[it.state]}` : "The launcher died"), moment(it.time), it.cause,
  ]));
}

function lane(model, changes, waits, span) {
  const states = changes.map((it, at) => it.state in INKS && block(`span.ink-${INKS[it.state]}`, it.time, changes[at + 1]?.time ?? span.end, span, it.state));
  const marks = changes.filter((it) => it.state in FAILURES && it.time >= span.start).map((it) => {
    const title = `${model} ${FAILURES[it.state]}${it.cause ? `: ${it.cause}` : ""}`;
    return h("a.mark", { href: logLink(model, it.time, it.time), title, ariaLabel: title, style: { left: `${percent(it.time, span)}%` } }, "✕");
  });
  if (!(states.some(Boolean) || marks.length || waits.length)) return [];
  const loads = changes.filter((it) => it.state === "starting" && it.time >= span.start).length;
  const rows = packed(waits, span);
  const hidden = rows.slice(MOST_ROWS).flat().length;
  return [h("span", {}, model), h("div.lane", { role: "group", ariaLabel: `${model}: ${loads} loads, ${waits.length} waits`, "data-key": model },
    h("div.track", {}, states, marks),
    rows.slice(0, MOST_ROWS).map((row) => h("div.track.waits", {}, row.map(waitBar))),
    hidden > 0 && h("a", { href: link("activity", { model }) }, `${hidden} more waits`))];
}

function block(description, from, to, span, what) {
  const [left, right] = [percent(from, span), percent(to, span)];
  return to > span.start && h(description, { title: `${what} for ${duration((to - from) * 1000)}`, style: { left: `${left}%`, width: `${right - left}%` } });
}

// Puts each wait in the first row where it covers no other. The longest go first, so they are shown.
function packed(waits, span) {
  const rows = [];
  for (const wait of waits.toSorted((a, b) => b.to - b.from - (a.to - a.from))) {
    const left = Math.min(percent(wait.from, span), 100 - NARROWEST);
    const bar = { ...wait, left, right: Math.max(percent(wait.to, span), left + NARROWEST) };
    const row = rows.find((others) => others.every((it) => it.right < bar.left || bar.right < it.left));
    if (row) row.push(bar);
    else rows.push([bar]);
  }
  return rows;
}

const waitBar = ({ ink, href, title, who, left, right }) =>
  h(`a.${ink}`, { href, title, ariaLabel: title, "data-key": href, style: { left: `${left}%`, width: `${right - left}%` } }, right - left > 4 && who);
