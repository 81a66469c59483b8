import { act, get, keepFresh, live } from "../api.js";
import { button, duration, empty, h, labelled, legend, redraw, setOptions, table } from "../dom.js";

const PHASES = { queue_ms: "Queue", load_ms: "Load", prefill_ms: "Prefill", generation_ms: "Generation" };
const HEADS = ["Request", "Model", "Status", "Took", "Repairs", "Time", "Dialect", "In", "Cached", "Out", "Prefill t/s", "Output t/s"]; // A phone shows only the first few.
const view = { page: 1, model: "", failed: false }; // This is kept while a request is inspected.

export default function activity(signal) {
  const [flying, history, paging] = [h("div"), h("div"), h("div.bar")];
  const change = (wanted) => (Object.assign(view, { page: 1 }, wanted), refresh());
  const model = h("select", { onchange: () => change({ model: model.value }) });
  const failed = h("input", { type: "checkbox", checked: view.failed, onchange: () => change({ failed: failed.checked }) });

  keepFresh(() => redraw(flying, inFlight()), signal, { on: ["inflight"], every: 1000 });
  keepFresh(() => {
    const names = new Set([...live.models.map(({ id }) => id), view.model].filter(Boolean)); // A reload may drop the chosen one.
    setOptions(model, [["", "All"], ...[...names].map((id) => [id])], view.model);
  }, signal, { on: ["modelStatus"] });
  const refresh = keepFresh(async () => {
    const query = new URLSearchParams({ page: view.page, model: view.model, min_status: view.failed ? 400 : "" });
    const { data, page, total, total_pages: last } = await get(`api/metrics/activity?${query}`, signal);
    if (page > Math.max(last, 1)) return void change({}); // A restart has emptied the history.
    const nothing = view.model || view.failed ? "No request matches." : "No request yet. Try the Playground, or point a client here.";
    redraw(history, data.length ? [table(HEADS, data.map(cells), data.map(({ id }) => id)), legend(Object.values(PHASES))] : empty(nothing));
    const turn = (text, to) => button(text, () => change({ page: to }), { disabled: to < 1 || to > last || to === page });
    redraw(paging, last > 1 && [
      turn("Newest", 1), turn("Newer", page - 1), turn("Older", page + 1), turn("Oldest", last),
      h("span.faint", {}, `Page ${page.toLocaleString()} of ${last.toLocaleString()}, ${total.toLocaleString()} requests`),
    ]);
  }, signal, { on: ["activity", "uiConfig"], gap: 500 });

  const filters = h("div.bar", {}, h("h1", {}, "Activity"), labelled("Model", model), labelled("Only failures", failed));
  return [filters, h("h2", {}, "In flight"), flying, h("h2", {}, "History"), history, paging];
}

function inFlight() {
  if (!live.inflight.size) return empty("Nothing is running.");
  return table(["", "Model", "Route", "From", "For", "Received"], [...live.inflight.values()].map((it) => [
    button("Cancel", () => act(`api/inflight/${it.id}/cancel`, { method: "POST" })),
    it.model, it.req_path, it.remote_ip, `${Math.floor((Date.now() - it.began) / 1000)} s`, `${it.resp_bytes.toLocaleString()} B`,
  ]), [...live.inflight.keys()]);
}

function cells({ id, tokens, times = {}, ...row }) {
  const known = (value) => (value > 0 ? Math.round(value).toLocaleString() : "–");
  const when = new Date(row.timestamp);
  const isToday = when.toDateString() === new Date().toDateString();
  const repairs = row.metadata?.fixups;
  return [
    h("a", { href: `#/activity/${id}` }, `#${id}`),
    h("span.clipped", { title: row.model }, row.model),
    h(row.error_msg || row.resp_status_code >= 400 ? "span.bad" : "span", { title: row.error_msg ?? "" }, row.resp_status_code),
    [split(times, row.duration_ms), duration(row.duration_ms)],
    repairs ? h("span", { title: repairs }, repairs.split(",").length) : "–",
    isToday ? when.toLocaleTimeString() : when.toLocaleString(),
    row.dialect ?? "–",
    known(tokens.input_tokens),
    row.metadata?.miss ? h(row.metadata.miss === "new" ? "span" : "span.bad", { title: `Cache miss: ${row.metadata.miss}` }, known(tokens.cache_tokens)) : known(tokens.cache_tokens),
    ...[tokens.output_tokens, tokens.prompt_per_second, tokens.tokens_per_second].map(known),
  ];
}

export const phases = (times) => Object.entries(PHASES).map(([key, name]) => [name, times[key]]);

function split(times, total) {
  const title = phases(times).filter(([, ms]) => ms).map(([name, ms]) => `${name} ${duration(ms)}`).join(", ");
  const bars = phases(times).map(([, ms = 0], at) => h(`span.ink-${at}`, { style: { width: `${(100 * ms) / (total || 1)}%` } }));
  return h("span.split", { title, role: "img", ariaLabel: title }, bars);
}
