import { get, keepFresh } from "../api.js";
import { duration, empty, h, labelled, legend, redraw, setOptions, size } from "../dom.js";

const WINDOWS = [["300", "5 minutes"], ["3600", "1 hour"], ["86400", "1 day"]];
const INKS = { starting: 1, warming: 1, ready: 2, draining: 3, stopping: 4 };
const SVG = "http://www.w3.org/2000/svg";

export default function timeline(signal) {
  const page = h("div");
  const length = h("select", { onchange: () => refresh() });
  setOptions(length, WINDOWS);
  const refresh = keepFresh(async () => {
    const { started, now, changes } = await get("api/metrics/timeline", signal);
    const span = { start: Math.max(now - length.value, started), end: now };
    const since = new Date(span.start * 1000).toISOString();
    const [{ data: rows }, machine] = await Promise.all([
      get(`api/metrics/activity?limit=999&start=${since}`, signal),
      get(`api/performance?after=${since}`, signal).catch(() => ({ sys_stats: [], gpu_stats: [] })),
    ]);
    const speeds = series(rows.filter((row) => row.tokens.tokens_per_second > 0), (row) => row.model, (row) => row.tokens.tokens_per_second);
    const gpus = series(machine.gpu_stats, (it) => `${it.id}: ${it.name}`, (it) => it.mem_used_mb * 2 ** 20);
    const host = series(machine.sys_stats, () => "In use", (it) => it.mem_used_mb * 2 ** 20);
    const total = (samples) => Math.max(0, ...samples.map((it) => it.mem_total_mb * 2 ** 20));
    redraw(page, lanes(changes, rows, span), h("div.halves", {},
      chart("Token speed", speeds, span, { unit: (it) => `${Math.round(it).toLocaleString()} tokens/s`, dots: true, nothing: "Nothing was generated." }),
      chart("GPU memory", gpus, span, { unit: size, top: total(machine.gpu_stats), nothing: "No NVIDIA, AMD or Intel card is being read." }),
      chart("Host memory", host, span, { unit: size, top: total(machine.sys_stats), nothing: "No sample has been taken." })));
  }, signal, { on: ["modelStatus"], every: 5000, gap: 500 });
  return [h("div.bar", {}, h("h1", {}, "Timeline"), labelled("The last", length)), page];
}

const seconds = (timestamp) => Date.parse(timestamp) / 1000;
const percent = (time, { start, end }) => (100 * (Math.max(time, start) - start)) / (end - start);
const axis = ({ start, end }) => h("div.axis", {}, [start, (start + end) / 2, end].map((it) => h("span", {}, new Date(it * 1000).toLocaleTimeString([], { timeStyle: end - start > 600 ? "short" : "medium" }))));

function lanes(changes, rows, span) {
  const block = (ink, from, to, what) => to > span.start && h(`span.ink-${ink}`, {
    title: `${what} for ${duration((to - from) * 1000)}`,
    style: { left: `${percent(from, span)}%`, width: `${percent(to, span) - percent(from, span)}%` },
  });
  const drawn = [...Map.groupBy(changes, (it) => it.model)].flatMap(([model, own]) => {
    const states = own.map((it, at) => it.state in INKS && block(INKS[it.state], it.time, own[at + 1]?.time ?? span.end, it.state));
    const waits = rows.filter((row) => row.model === model && row.times?.queue_ms >= 100).map((row) => {
      const arrived = seconds(row.timestamp) - row.duration_ms / 1000;
      return block(0, arrived, arrived + row.times.queue_ms / 1000, "A request waited");
    });
    const loads = own.filter((it) => it.state === "starting" && it.time > span.start).length;
    const lane = h("div.lane", { role: "img", ariaLabel: `${model}: ${loads} loads, ${waits.length} waits` }, states, waits);
    return states.some(Boolean) ? [h("span", {}, model), lane] : [];
  });
  if (!drawn.length) return empty("No model has been loaded in this time.");
  return h("section.card", {}, h("div.lanes", {}, drawn, h("span"), axis(span)), legend(["A request waits", "Loading", "Ready", "Draining", "Stopping"]));
}

function series(items, nameOf, valueOf) {
  return [...Map.groupBy(items, nameOf)].map(([name, own]) => ({ name, points: own.map((it) => [seconds(it.timestamp), valueOf(it)]) })).sort((a, b) => a.name.localeCompare(b.name));
}

function chart(title, lines, span, { unit, top, dots, nothing }) {
  if (!lines.length) return h("section.card.stack", {}, h("h2", {}, title), empty(nothing));
  top ||= 1.1 * Math.max(...lines.flatMap(({ points }) => points.map(([, value]) => value)));
  const drawing = svg("svg", { class: "chart", viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": title });
  for (const [at, { points }] of lines.entries()) {
    const places = points.map(([time, value]) => `${percent(time, span)} ${100 - (100 * value) / top}`);
    drawing.append(svg("path", { class: `ink-${at % 5} ${dots ? "dots" : ""}`, d: `M${places.join(dots ? "h0M" : "L")}h0` }));
  }
  return h("section.card", {}, h("h2", {}, title), h("div.axis", {}, unit(top)), drawing, axis(span), legend(lines.map(({ name }) => name)));
}

function svg(tag, attributes) {
  const element = document.createElementNS(SVG, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}
