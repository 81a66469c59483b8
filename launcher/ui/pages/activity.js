import { filter, link, setFilters } from "../address.js";
import { get, keepFresh, live } from "../api.js";
import { button, duration, empty, h, labelled, legend, redraw, setOptions, table } from "../dom.js";
import { inFlight } from "./history/in-flight.js";
import { arrival, clientName, clipped, count, hasFailed, moment, outputSpeed, PHASES, phases, phasesText, reused, sessionLink } from "./history/rows.js";
import { sessionTable } from "./history/sessions.js";

// A phone shows only the first few.
const HEADS = ["Request", "Model", "Status", "Took", "Reused", "Time", "Client", "Session", "Prompt", "Out", "Prefill t/s", "Output t/s", "Repairs", "Dialect"];

export default function activity(signal) {
  const [flying, history, paging] = [h("div"), h("div.stack.wide"), h("div.bar")];
  const change = (wanted) => (setFilters({ page: "", ...wanted }), refresh());
  const model = h("select", { onchange: () => change({ model: model.value }) });
  const view = h("select", { onchange: () => change({ view: view.value }) });
  const failed = h("input", { type: "checkbox", checked: Boolean(filter("failed")), onchange: () => change({ failed: failed.checked && "1" }) });
  setOptions(view, [["", "Requests"], ["sessions", "Sessions"]], filter("view"));

  keepFresh(() => redraw(flying, inFlight()), signal, { on: ["inflight", "modelStatus"], every: 1000 });
  keepFresh(() => {
    const names = new Set([...live.models.map(({ id }) => id), filter("model")].filter(Boolean)); // The history outlasts a model.
    setOptions(model, [["", "All"], ...[...names].map((id) => [id])], filter("model"));
  }, signal, { on: ["modelStatus"] });

  async function showSessions(asked) {
    const { data } = await get(`api/metrics/sessions?${new URLSearchParams({ ...asked, limit: 100 })}`, signal);
    const shown = filter("failed") ? data.filter((it) => it.failures) : data;
    return shown.length ? sessionTable(shown) : empty("No session matches. A coding agent's requests make one.");
  }

  async function showRequests(asked) {
    const query = new URLSearchParams({ ...asked, page: Math.min(Math.max(parseInt(filter("page")) || 1, 1), 1e9), min_status: filter("failed") && 400 });
    const { data, page, total, total_pages: last } = await get(`api/metrics/activity?${query}`, signal);
    if (page > Math.max(last, 1)) change({}); // Older rows have been pruned.
    const turn = (text, to) => button(text, () => change({ page: to > 1 && to }), { disabled: to < 1 || to > last || to === page });
    redraw(paging, last > 1 && [
      turn("Newest", 1), turn("Newer", page - 1), turn("Older", page + 1), turn("Oldest", last),
      h("span.faint", {}, `Page ${page.toLocaleString()} of ${last.toLocaleString()}, ${total.toLocaleString()} requests`),
    ]);
    if (data.length) return [table(HEADS, data.map(cells), data.map(({ id }) => id)), legend(Object.values(PHASES))];
    return empty(["model", "session", "failed"].some(filter) ? "No request matches." : "No request yet. Try the Playground, or point a client here.");
  }

  const refresh = keepFresh(async () => {
    const asked = { model: filter("model"), session: filter("session") };
    const isOfSessions = view.value === "sessions";
    const parts = await Promise.all([(isOfSessions || asked.session) && showSessions(asked), !isOfSessions && showRequests(asked)]);
    paging.hidden = isOfSessions;
    redraw(history, parts);
  }, signal, { on: ["activity", "uiConfig"], gap: 500 });

  const title = filter("session") ? ["History of one session. ", h("a", { href: link("activity", { view: "sessions" }) }, "All sessions")] : "History";
  const filters = h("div.bar", {}, h("h1", {}, "Activity"), labelled("Show", view), labelled("Model", model), labelled("Only failures", failed));
  return [filters, h("h2", {}, "In flight"), flying, h("h2", {}, title), history, paging];
}

function cells(row) {
  const { fixups, miss } = row.metadata ?? {};
  return [
    h("a", { href: `#/activity/${row.id}` }, `#${row.id}`),
    clipped(row.model),
    h(hasFailed(row) ? "span.bad" : "span", { title: row.error_msg ?? "" }, row.resp_status_code),
    [split(row), duration(row.duration_ms)],
    [reused(row.tokens.cache_tokens, row.prompt_tokens), miss && h(miss === "new" ? "span.faint" : "span.bad", { title: `Cache miss: ${miss}` }, ` ${miss.replace(/, from token \d+/, "")}`)],
    moment(arrival(row)),
    clipped(clientName(row.client), row.client),
    sessionLink(row.session),
    ...[row.prompt_tokens ?? row.tokens.input_tokens, row.tokens.output_tokens, row.tokens.prompt_per_second, outputSpeed(row)].map(count),
    fixups ? h("span", { title: fixups }, fixups.split(",").length) : "–",
    row.dialect ?? "–",
  ];
}

function split({ times, duration_ms: total }) {
  const bars = phases(times).map(([, ms = 0], at) => h(`span.ink-${at}`, { style: { width: `${(100 * ms) / (total || 1)}%` } }));
  return h("span.split", { title: phasesText(times), role: "img", ariaLabel: phasesText(times) }, bars);
}
