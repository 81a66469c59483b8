import { base, get, keepFresh } from "../api.js";
import { button, duration, empty, fill, h } from "../dom.js";
import { phases } from "./activity.js";

const LONGEST_SHOWN = 200_000; // This counts characters.
const MOST_DIFF_LINES = 2000;

export default function inspector(signal, id) {
  const page = h("div");
  keepFresh(async () => {
    if (page.firstChild) return; // It stays, even once the launcher has forgotten it.
    const [row] = (await get(`api/metrics/activity?min_id=${id}&max_id=${id}`, signal)).data;
    if (!row) return fill(page, empty("There is no such request."));
    if (!row.has_capture) return fill(page, summary(row), h("h2", {}, "Bodies"), empty("They are no longer in memory. captureBuffer sets how much is kept."));
    const [capture, changes] = await Promise.all([get(`api/captures/${id}`, signal), get(`api/captures/${id}/changes`, signal)]);
    const [sent, got, reply] = [capture.req_body, changes.sent_body, capture.resp_body].map(decoded);
    const spoken = streamedText(reply);
    const steps = [...changes.steps, ...(changes.reply_diff.length ? [{ name: "reply", diff: changes.reply_diff }] : [])];
    const unchanged = got ? "Nothing in its contents." : "Nothing was sent to the model to answer.";
    fill(page, summary(row),
      capture.first_difference && [
        h("h2", {}, "Where the prompt left the last one"),
        h("pre.diff", { tabIndex: 0 }, h("span.removed", {}, `-${capture.first_difference.before}`), h("span.added", {}, `+${capture.first_difference.now}`)),
      ],
      h("h2", {}, "What was changed"),
      steps.length ? h("div.stack", {}, steps.map(step)) : empty(unchanged),
      h("div.halves", {}, body("The client sent", sent, copier(() => curl(capture, sent, row.model))), body("The model got", got)),
      h("div.halves", {}, spoken && body("Its stream, joined", spoken), body("The reply", reply)));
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
  const cut = (line) => (line.length > 2000 ? `${line.slice(0, 1000)} … ${line.slice(-1000)}` : line);
  const lines = diff.slice(0, MOST_DIFF_LINES).map((line) => h(kinds[line[0]] ?? "span", {}, cut(line)));
  return h("details.card", { open: name !== "translation" },
    h("summary", {}, h("code", {}, name)),
    h("pre.diff", { tabIndex: 0 }, lines, diff.length > MOST_DIFF_LINES && "…"));
}

function parsed(text, reviver) {
  try {
    return JSON.parse(text, reviver);
  } catch {
    return null; // It is a stream or a form.
  }
}

// Returns the text of a stream in any dialect, including reasoning and the calls' arguments.
function streamedText(reply) {
  const pieces = reply.split("\n").map((line) => parsed(line.replace(/^data:/, ""))).filter(Boolean);
  const isARepeat = ({ type }) => /\.done$/.test(type); // The Responses API repeats its text in these.
  const words = pieces.filter((piece) => !isARepeat(piece)).flatMap((piece) => {
    const part = piece.choices?.[0]?.delta ?? piece.choices?.[0] ?? piece.delta ?? piece.message ?? piece;
    const calls = [part.tool_calls].flat().map((it) => it?.function?.arguments);
    return [part, part.reasoning_content, part.thinking, part.content, part.text, part.response, part.partial_json, ...calls];
  });
  return pieces.length > 1 ? words.filter((it) => typeof it === "string").join("") : "";
}

function body(title, text, action) {
  // A seed can have more digits than a JavaScript number.
  const exact = (_, value, { source } = {}) => (typeof value === "number" && source ? JSON.rawJSON(source) : value);
  const value = parsed(text, exact);
  if (value) text = JSON.stringify(value, null, 2);
  const shown = text.length > LONGEST_SHOWN ? `${text.slice(0, LONGEST_SHOWN)}\n…` : text;
  return h("section.card", {}, h("div.bar", {}, h("h2", {}, title), action), h("pre", { tabIndex: 0 }, shown || "Nothing."));
}

const decoded = (base64) => new TextDecoder().decode(Uint8Array.from(atob(base64), (it) => it.charCodeAt(0)));

function curl({ req_path: path, req_headers: headers, req_body: base64 }, text, model) {
  const quoted = (word) => `'${word.replaceAll("'", "'\\''")}'`;
  const named = new Map([["content-type", "application/json"], ...Object.entries(headers).map(([name, value]) => [name.toLowerCase(), value])]);
  const kept = [...named].filter(([name]) => /^(content-type|anthropic-|openai-beta)/.test(name)).map((it) => ` -H ${quoted(it.join(": "))}`);
  const key = named.has("authorization") || named.has("x-api-key") ? ' -H "x-api-key: $LLAMA_LAUNCHER_API_KEY"' : "";
  const url = new URL(`.${path}`, base);
  if (!parsed(text)?.model) url.searchParams.set("model", model); // It may have been in the address.
  // The body is piped, since a long conversation does not fit in one argument. A terminal would
  // mangle a file's bytes, and a form's line ends.
  const source = /[\0-\t\v-\x1f\x7f\ufffd]/.test(text) ? `printf %s ${base64} | base64 -d` : `printf %s ${quoted(text)}`;
  return `${source} | curl ${quoted(url.href)}${kept.join("")}${key} --data-binary @-`;
}

function copier(write) {
  return button("Copy as curl", async ({ target }) => {
    const command = write();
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
