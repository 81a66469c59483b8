import { call, events, get, keepFresh } from "../api.js";
import { button, empty, fill, h, labelled, redraw, setOptions } from "../dom.js";
import { markdown } from "../markdown.js";

// This is made once, so that the conversation and a reply under way outlive a visit to another page.
const turns = [];
const composer = h("div.bar");
const transcript = h("div.stack", { ariaLive: "polite" });
const model = h("select");
const system = h("textarea", { rows: 2 });
const tools = h("textarea", { rows: 4, placeholder: '[{"type": "function", "function": {"name": "…", "parameters": {}}}]' });
const images = h("input", { type: "file", accept: "image/*", multiple: true });
const input = h("textarea", { rows: 3, ariaLabel: "Message", onkeydown: sendOnEnter });
const sender = button("Send", () => (asking ? asking.abort() : send()));
const problem = h("p.bad", { role: "alert" });
let asking = null;
fill(composer, sender, labelled("Images", images));

export default function playground(signal) {
  keepFresh(async () => {
    const { data } = await get("v1/models", signal);
    const loaded = data.find(({ status }) => status.value === "loaded"); // Any other model may evict it.
    setOptions(model, data.length ? data.map(({ id }) => [id]) : [["", "None is configured"]], model.value || loaded?.id);
  }, signal, { on: ["modelStatus", "profileChanged"] });
  if (!turns.length) clear();
  return [
    h("div.bar", {}, h("h1", {}, "Playground"), labelled("Model", model), button("Clear", clear)),
    h("div.stack", {},
      h("details", {}, h("summary", {}, "System prompt and tools"), labelled("System prompt", system), labelled("Tools, as JSON", tools)),
      transcript, problem, input, composer),
  ];
}

function clear() {
  asking?.abort();
  turns.length = 0;
  problem.textContent = "";
  fill(transcript, empty("Send a message. The model loads if it has to."));
  prompt();
}

function sendOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!asking) send();
}

// Returns the first of the last reply's calls that has no result yet.
function awaitedCall() {
  const at = turns.findLastIndex(({ role }) => role === "assistant");
  return turns[at]?.tool_calls?.[turns.length - 1 - at];
}

function prompt() {
  const awaited = awaitedCall();
  input.placeholder = awaited ? `Type the result of ${awaited.function.name}` : "Type a message. Enter sends it";
  sender.textContent = asking ? "Stop" : "Send";
}

function add(turn, element) {
  if (!turns.length) fill(transcript);
  turns.push(turn);
  inView(() => transcript.append(element));
}

// Follows the conversation as it grows, unless the reader has scrolled back.
function inView(change) {
  const isFollowed = input.isConnected && input.getBoundingClientRect().top < innerHeight;
  change();
  if (isFollowed) composer.scrollIntoView({ block: "nearest" });
}

function offeredTools() {
  try {
    return tools.value.trim() ? { tools: JSON.parse(tools.value) } : {};
  } catch (error) {
    throw new Error(`The tools are not JSON: ${error.message}`);
  }
}

async function send() {
  problem.textContent = "";
  asking = new AbortController();
  const text = input.value;
  try {
    const offered = offeredTools();
    const urls = await Promise.all([...images.files].map(dataUrl));
    if (text || urls.length) {
      const content = urls.length ? [{ type: "text", text }, ...urls.map((url) => ({ type: "image_url", image_url: { url } }))] : text;
      const whose = awaitedCall() ? { role: "tool", tool_call_id: awaitedCall().id } : { role: "user" };
      add({ ...whose, content }, h("div.card.turn.user", {}, text, urls.map((src) => h("img", { src, alt: "An attached image" }))));
      input.value = images.value = "";
    }
    // With nothing typed, this asks again after a failure.
    if (turns.length && turns.at(-1).role !== "assistant" && !awaitedCall()) await ask(offered);
  } catch (error) {
    if (error.name !== "AbortError") problem.textContent = error.message;
  }
  asking = null;
  prompt();
}

async function ask(offered) {
  prompt();
  const messages = [...(system.value ? [{ role: "system", content: system.value }] : []), ...turns];
  const body = { model: model.value, messages, stream: true, ...offered };
  const reply = { role: "assistant", content: "" };
  const element = h("div.card.turn", { ariaBusy: true }, h("span.faint", {}, "Waiting for the model…"));
  const drawing = new AbortController();
  const isEmpty = () => !(reply.content || reply.reasoning_content || reply.tool_calls);
  // Each drawing reads the whole reply again, so there are only a few a second.
  const refresh = keepFresh(() => isEmpty() || draw(reply, element), drawing.signal, { gap: 80 });
  let ending;
  add(reply, element);
  try {
    for await (const { error, choices } of events(await call("v1/chat/completions", { body, signal: asking.signal }))) {
      if (error) throw new Error(error.message ?? error);
      extend(reply, choices?.[0]?.delta ?? {});
      ending = choices?.[0]?.finish_reason ?? ending;
      refresh();
    }
    if (ending === "length") throw new Error("The reply was cut off at the token limit.");
    if (isEmpty()) throw new Error("The model said nothing.");
  } finally {
    drawing.abort();
    if (!ending || ending === "length") delete reply.tool_calls; // Half a call would spoil every later request.
    element.ariaBusy = false;
    if (isEmpty()) {
      if (turns.at(-1) === reply) turns.pop();
      element.remove();
    } else draw(reply, element);
  }
}

function extend(reply, delta) {
  for (const key of ["content", "reasoning_content"]) if (delta[key]) reply[key] = (reply[key] ?? "") + delta[key];
  for (const { index = 0, id, function: piece } of delta.tool_calls ?? []) {
    const made = ((reply.tool_calls ??= [])[index] ??= { id, type: "function", function: { name: "", arguments: "" } });
    for (const key of ["name", "arguments"]) made.function[key] += piece?.[key] ?? "";
  }
}

function draw(reply, element) {
  inView(() => redraw(element,
    reply.reasoning_content && h("details", { open: true }, h("summary", {}, "Reasoning"), h("pre.faint", {}, reply.reasoning_content.trim())),
    markdown(reply.content),
    (reply.tool_calls ?? []).map(({ function: made }) => [h("div.faint", {}, "Calls ", h("code", {}, made.name)), h("pre", {}, made.arguments)])));
}

function dataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror: () => reject(reader.error) });
    reader.readAsDataURL(file);
  });
}
