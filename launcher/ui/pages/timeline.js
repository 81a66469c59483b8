import { filter, setFilters } from "../address.js";
import { get, keepFresh, live } from "../api.js";
import { button, duration, h, labelled, redraw, setOptions, size } from "../dom.js";
import { chart, series } from "./history/charts.js";
import { currentWait, failures, finishedWait, lanes } from "./history/lanes.js";
import { iso, outputSpeed } from "./history/rows.js";

const LENGTHS = new Map([[300, "5 minutes"], [3600, "1 hour"], [21_600, "6 hours"], [86_400, "1 day"], [604_800, "7 days"]]);
const SHORTEST_WAIT = 100; // This is in milliseconds.
const NO_SAMPLES = "There is no sample from this time. They are kept for an hour.";

export default function timeline(signal) {
  const [page, moving] = [h("div.stack"), h("span.moving")];
  const change = (wanted) => (setFilters(wanted), refresh());
  const length = h("select", { onchange: () => change({ last: length.value }) });
  const asked = Math.min(Math.max(Math.round(filter("last")) || 3600, 1), 1e8);
  const lengths = new Map([[asked, duration(asked * 1000)], ...LENGTHS]);
  setOptions(length, [...lengths].sort(([a], [b]) => a - b).map(([seconds, text]) => [String(seconds), text]), String(asked));
  let skew = 0; // The launcher's clock is this many seconds ahead of the browser's.

  const refresh = keepFresh(async () => {
    const [seconds, until] = [Number(length.value), Date.parse(filter("end")) / 1000];
    const start = Math.min(until || Infinity, Date.now() / 1000 + skew) - seconds;
    const range = (slack) => `start=${iso(start)}&end=${until ? iso(until + slack) : ""}`;
    const [{ now, changes, launcher }, waited, { data: rows }, machine] = await Promise.all([
      get(`api/metrics/timeline?${range(0)}`, signal),
      // A row has the time of its end, which may be well after its wait.
      get(`api/metrics/activity?${range(Math.min(seconds, 1800))}&limit=999&min_wait_ms=${SHORTEST_WAIT}`, signal),
      get(`api/metrics/activity?${range(0)}&limit=999`, signal),
      get(`api/performance?after=${iso(start)}`, signal).catch(() => ({ sys_stats: [], gpu_stats: [] })),
    ]);
    const earlierSkew = skew;
    skew = now - Date.now() / 1000;
    if (Math.abs(skew - earlierSkew) > 60) refresh();
    const end = Math.min(until || now, now);
    const span = { start: Math.min(Math.max(start, launcher[0]?.time ?? start), end - 1), end };
    const unfinished = [...live.inflight.values()].filter((it) => it.state === "queued" || it.waited_ms >= SHORTEST_WAIT);
    const waits = [...waited.data.map(finishedWait), ...unfinished.map((it) => currentWait(it, now))];
    const moveTo = (time) => () => change({ end: time < now && iso(time) });
    redraw(moving,
      button("Earlier", moveTo(end - seconds), { disabled: !(launcher[0]?.time < start) }),
      button("Later", moveTo(end + seconds), { disabled: !until }),
      button("Now", moveTo(now), { disabled: !until }));
    redraw(page,
      lanes(changes, launcher, waits, span),
      waited.total > waited.data.length && h("p.faint", {}, `Only the latest ${waited.data.length} of ${waited.total.toLocaleString()} waits are drawn. Choose a shorter time.`),
      failures(changes, launcher, span),
      charts(rows, machine, span));
  }, signal, { on: ["modelStatus", "activity", "inflight"], every: 2000, gap: 1000 });
  return [h("div.bar", {}, h("h1", {}, "Timeline"), labelled("Length", length), moving), page];
}

function charts(rows, { gpu_stats: gpus, sys_stats: host }, span) {
  const speeds = series(rows.filter((row) => outputSpeed(row) > 0), span, (row) => row.model, outputSpeed);
  const memory = (title, samples, nameOf, nothing) => {
    const top = Math.max(0, ...samples.map((it) => it.mem_total_mb * 2 ** 20));
    return chart(title, series(samples, span, nameOf, (it) => it.mem_used_mb * 2 ** 20), span, { unit: size, top, nothing });
  };
  return h("div.halves", {},
    chart("Token speed", speeds, span, { unit: (it) => `${Math.round(it).toLocaleString()} tokens/s`, dots: true, nothing: "Nothing was generated." }),
    memory("GPU memory", gpus, (it) => `${it.id}: ${it.name}`, gpus.length ? NO_SAMPLES : "No NVIDIA, AMD or Intel card is being read."),
    memory("Host memory", host, () => "In use", NO_SAMPLES));
}
