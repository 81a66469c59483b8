import { link } from "../address.js";
import { get, keepFresh } from "../api.js";
import { copyButton } from "../clipboard.js";
import { button, duration, empty, fill, h } from "../dom.js";
import { curl } from "./history/curl.js";
import { arrival, count, hasFailed, iso, logLink, outputSpeed, phasesText, reused, sessionLink } from "./history/rows.js";
import { conversation, parsed } from "./history/turns.js";

const SHOWN_AT_ONCE = 200_000; // A browser takes seconds to lay out many more characters.
const MOST_DIFF_LINES = 2000;

export default function inspector(signal, id) {
  const page = h("div");
  keepFresh(async () => {
    if (page.firstChild) return; // It stays, even once the launcher has forgotten it.
    const [row] = /^[1-9]\d{0,14}$/.test(id) ? (await get(`api/metrics/activity?min_id=${id}&max_id=${id}`, signal)).data : [];
    if (!row) return fill(page, empty("There is no such request."));
    if (!row.has_capture) return fill(page, summary(row), h("h2", {}, "Bodies"), empty("They are not kept. captureBuffer sets how much stays in memory, and history.bodies keeps them on disk."));
    const [capture, changes] = await Promise.all([get(`api/captures/${id}`, signal), get(`api/captures/${id}/changes`, signal)]);
    fill(page, summary({ ...row, error_msg: capture.error_msg }), bodies(id, capture, changes));
  }, signal);
  const back = h("a", { href: "#/activity" }, "All activity");
  return [h("div.bar", {}, h("h1", {}, `Request #${id}`), back), page];
}

function summary(row) {
  const { tokens, metadata = {} } = row;
  const [arrived, times] = [arrival(row), phasesText(row.times)];
  const ended = arrived + row.duration_ms / 1000;
  const speed = (value) => (value > 0 ? ` at ${count(value)} a second` : "");
  const prompt = row.prompt_tokens ?? tokens.input_tokens;
  const cached = tokens.cache_tokens >= 0 && row.prompt_tokens ? `, of which ${tokens.cache_tokens.toLocaleString()} were reused (${reused(tokens.cache_tokens, prompt)})` : "";
  const facts = [
    ["Time", new Date(arrived * 1000).toLocaleString()],
    ["Model", row.model],
    ["Route", row.req_path],
    ["Status", h(hasFailed(row) ? "span.bad.verbatim" : "span", {}, `${row.resp_status_code} ${row.error_msg ?? (row.resp_status_code === 499 ? "the client left" : "")}`)],
    ["Took", duration(row.duration_ms) + (times && ` (${times})`)],
    ["Prompt", prompt > 0 && `${count(prompt)} tokens${speed(tokens.prompt_per_second)}${cached}`],
    ["Output", tokens.output_tokens > 0 && `${count(tokens.output_tokens)} tokens${speed(outputSpeed(row))}`],
    ["Client", row.client],
    ["From", row.remote_ip],
    ["Session", row.session && sessionLink(row.session)],
    ...Object.entries(metadata).map(([name, value]) => [name.replace(/^./, (it) => it.toUpperCase()), String(value)]),
  ];
  return [
    h("dl.card", {}, facts.filter(([, value]) => value).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)])),
    h("div.bar", {},
      h("a", { href: link("timeline", { last: Math.ceil(ended - arrived) + 120, end: iso(ended + 60) }) }, "The timeline then"),
      h("a", { href: logLink("proxy", arrived, ended) }, "The launcher's log then"),
      row.waited_ms >= 0 && h("a", { href: logLink(row.model, arrived, ended) }, "Its model's log then")),
  ];
}

function bodies(id, capture, changes) {
  const [sent, got, reply] = [capture.req_body, changes.sent_body, capture.resp_body].map(bytesOf);
  const turns = conversation(parsed(textOf(sent)), textOf(reply));
  const steps = [...changes.steps, ...(changes.reply_diff.length ? [{ name: "reply", diff: changes.reply_diff }] : [])];
  const unchanged = got.length ? "Nothing in its contents." : "Nothing was sent to the model to answer.";
  return [
    capture.first_difference && [
      h("h2", {}, "Where the prompt left the last one"),
      h("pre.diff", { tabIndex: 0 }, h("span.removed", {}, `-${capture.first_difference.before}`), h("span.added", {}, `+${capture.first_difference.now}`)),
    ],
    turns && [h("h2", {}, "Conversation"), turns],
    h("h2", {}, "What was changed"),
    steps.length ? h("div.stack", {}, steps.map(step)) : empty(unchanged),
    h("div.halves", {},
      body("The client sent", sent, `request-${id}`, copyButton(() => curl(capture, textOf(sent)), "Copy as curl")),
      body("The model got", got, `request-${id}-repaired`)),
    h("div.halves", {}, body("The reply", reply, `reply-${id}`)),
  ];
}

function step({ name, diff }) {
  const kinds = { "+": "span.added", "-": "span.removed", "@": "span.faint" };
  const cut = (line) => (line.length > 2000 ? `${line.slice(0, 1000)} … ${line.slice(-1000)}` : line);
  const lines = diff.slice(0, MOST_DIFF_LINES).map((line) => h(kinds[line[0]] ?? "span", {}, cut(line)));
  return h("details.card", { open: name !== "translation" },
    h("summary", {}, h("code", {}, name)),
    h("pre.diff", { tabIndex: 0 }, lines, diff.length > MOST_DIFF_LINES && "…"));
}

function body(title, bytes, name, action) {
  // A seed can have more digits than a JavaScript number.
  const exact = (_, value, { source } = {}) => (typeof value === "number" && source ? JSON.rawJSON(source) : value);
  const value = parsed(textOf(bytes), exact);
  const text = value ? JSON.stringify(value, null, 2) : textOf(bytes);
  const pane = h("pre", { tabIndex: 0 });
  const showAll = () => fill(pane, text || "Nothing.");
  if (text.length > SHOWN_AT_ONCE) fill(pane, button(`Show all ${text.length.toLocaleString()} characters`, showAll));
  else showAll();
  const download = bytes.length > 0 && button("Download", () => save(bytes, `${name}.${value ? "json" : "txt"}`));
  return h("section.card", {}, h("div.bar", {}, h("h2", {}, title), action, download), pane);
}

function save(bytes, name) {
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

const bytesOf = (base64) => Uint8Array.from(atob(base64), (it) => it.charCodeAt(0));
const textOf = (bytes) => new TextDecoder().decode(bytes);
