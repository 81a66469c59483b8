import { base, get, keepFresh } from "../api.js";
import { button, duration, empty, fill, h } from "../dom.js";
import { phases } from "./activity.js";

const LONGEST_SHOWN = 200_000; // characters
const MOST_DIFF_LINES = 2000;

export default function inspector(signal, id) {
  const page = h("div");
  keepFresh(async () => {
    const [row] = (await get(`api/metrics/activity?min_id=${id}&max_id=${id}`, signal)).data;
    if (!row) return fill(page, empty("There is no such request."));
    if (!row.has_capture) return fill(page, summary(row), h("h2", {}, "Bodies"), empty("They are no longer in memory. captureBuffer sets how much is kept."));
    const [capture, changes] = await Promise.all([get(`api/captures/${id}`, signal), get(`api/captures/${id}/changes`, signal)]);
    const sent = decoded(capture.req_body);
    fill(page, summary(row),
      h("h2", {}, "What was changed"),
      changes.steps.length ? h("div.stack", {}, changes.steps.map(step)) : empty("Nothing. The model got the request as it was sent."),
      h("div.halves", {}, body("The client sent", sent, copier(curl(capture, sent))), body("The model got", decoded(changes.sent_body))),
      h("div.halves", {}, body("The reply", decoded(capture.resp_body))));
  }, signal);
  return [h("div.bar", {}, h("h1", {}, `Request #${id}`), h("a", { href: "#/activity" }, "Back to activity")), page];
}

function summary(row) {
  const times = phases(row.times ?? {}).filter(([, ms]) => ms).map(([name, ms]) => `${name.toLowerCase()} ${duration(ms)}`);
  const facts = Object.entries({
    Model: row.model,
    Route: row.req_path,
    Status: `${row.resp_status_code} ${row.error_msg ?? ""}`,
    Took: duration(row.duration_ms) + (times.length ? ` (${times.join(", ")})` : ""),
    ...row.metadata,
  });
  return h("dl.card", {}, facts.map(([name, value]) => [h("dt", {}, name[0]?.toUpperCase() + name.slice(1)), h("dd", {}, String(value))]));
}

function step({ name, diff }) {
  const kinds = { "+": "span.added", "-": "span.removed", "@": "span.faint" };
  const lines = diff.slice(0, MOST_DIFF_LINES).map((line) => h(kinds[line[0]] ?? "span", {}, line.slice(0, 2000)));
  return h("details.card", { open: name !== "translation" },
    h("summary", {}, h("code", {}, name)),
    h("pre.diff", { tabIndex: 0 }, lines, diff.length > MOST_DIFF_LINES && "…"));
}

function body(title, text, action) {
  try {
    text = JSON.stringify(JSON.parse(text), null, 2);
  } catch {
    // A stream or a form is shown as it is.
  }
  const shown = text.length > LONGEST_SHOWN ? `${text.slice(0, LONGEST_SHOWN)}\n…` : text;
  return h("section.card", {}, h("div.bar", {}, h("h2", {}, title), action), h("pre", { tabIndex: 0 }, shown || "Nothing."));
}

const decoded = (base64) => new TextDecoder().decode(Uint8Array.from(atob(base64), (it) => it.charCodeAt(0)));

function curl({ req_path: path, req_headers: headers }, text) {
  const quoted = (word) => `'${word.replaceAll("'", "'\\''")}'`;
  const named = Object.entries(headers).map(([name, value]) => [name.toLowerCase(), value]);
  const type = new Map(named).get("content-type") ?? "application/json";
  const key = named.some(([name]) => name === "authorization" || name === "x-api-key") ? ' -H "x-api-key: $LLAMA_LAUNCHER_API_KEY"' : "";
  // Through a pipe, since a long conversation is more than one argument may hold.
  return `printf %s ${quoted(text)} | curl ${quoted(new URL(`.${path}`, base).href)} -H ${quoted(`Content-Type: ${type}`)}${key} --data-binary @-`;
}

function copier(command) {
  return button("Copy as curl", async ({ target }) => {
    try {
      await navigator.clipboard.writeText(command);
      target.textContent = "Copied";
    } catch {
      // A page on plain HTTP has no clipboard.
      const area = h("textarea", { value: command, readOnly: true, ariaLabel: "curl command" });
      target.replaceWith(area);
      area.select();
    }
  });
}
