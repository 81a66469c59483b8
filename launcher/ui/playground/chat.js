// The chat mode. It is made once, so that a reply under way outlives a visit to another page.

import { filter, link, setFilters } from "../address.js";
import { button, h, labelled, redraw } from "../dom.js";
import { Composer } from "./composer.js";
import { awaitedCall, messages, newId } from "./conversation.js";
import { following, toEnd, watchScrolling } from "./follow.js";
import { Picker } from "./picker.js";
import { isEmpty, receive } from "./reply.js";
import { Shelf } from "./shelf.js";
import { Transcript } from "./transcript.js";
import { setText } from "./widgets.js";

// Each drawing reads the whole reply again, so there are only a few a second.
const DRAW_EVERY = 80;
const SAVE_EVERY = 500;
const TOOLS_EXAMPLE = '[{"type": "function", "function": {"name": "…", "parameters": {}}}]';

let current = null;
let undoable = null;
let offered = null;

const picker = new Picker((model) => {
  current.set({ model });
  if (element.isConnected) setFilters({ model });
});
const system = h("textarea", { rows: 2, oninput: () => current.set({ system: system.value }) });
const tools = h("textarea", { rows: 4, placeholder: TOOLS_EXAMPLE, oninput: () => {
  current.set({ tools: tools.value });
  composer.say("");
} });
const settingsTitle = h("summary");
const storageProblem = h("p.bad", { role: "alert" });
const undoLine = h("p.faint");
const transcript = new Transcript({ save, retry, remove });
const composer = new Composer({
  send,
  stop: () => current.asking?.controller.abort(),
  above: [storageProblem, picker.warning, undoLine],
  beside: picker.element,
});
const shelf = new Shelf({
  onNew: () => (location.hash = link("playground", { chat: newId(), model: picker.value })),
  onChange: (id) => id === current?.id && following(draw),
  onSaved: drawStorageProblem,
  onRemove: (id) => id === current?.id && shelf.open(newId()).then((it) => show(it, picker.value)),
});
const element = h("div.chat", {}, shelf.element, h("div.talk", {},
  h("details", {}, settingsTitle, labelled("System prompt", system), labelled("Tools, as JSON", tools)),
  transcript.element,
  composer.element));

export default {
  title: "Chat",
  // A model of unknown kind, such as a peer's, may well chat.
  suits: ({ meta, capabilities }) => (meta?.kind ?? "chat") === "chat" && !capabilities?.reranker,
  // The menu waits for the conversation, so that it never shows another model than that one's.
  offer(models) {
    offered = models;
    if (current) picker.offer(models);
  },
  enter(signal) {
    watchScrolling(signal);
    open(filter("chat"), filter("model"), signal);
    return element;
  },
};

async function open(asked, model, signal) {
  element.inert = !current; // Nothing can be sent until there is a conversation to put it in.
  const conversation = await shelf.open(asked || current?.id || (await shelf.latestId()) || newId());
  if (signal.aborted) return;
  element.inert = false;
  // Another tab may have chosen another model for the conversation that this one is showing.
  show(conversation, model || (conversation !== current && conversation.details.model) || picker.value);
  picker.offer(offered);
}

function show(conversation, model) {
  if (conversation !== current) undoable = null;
  current = conversation;
  if (model && model !== current.details.model) current.set({ model });
  picker.show(model);
  if (element.isConnected) setFilters({ chat: current.id, model: picker.value });
  composer.say("");
  shelf.mark(current);
  draw();
  toEnd();
}

function draw() {
  const { details, turns, asking } = current;
  if (system.value !== details.system) system.value = details.system;
  if (tools.value !== details.tools) tools.value = details.tools;
  settingsTitle.textContent = `System prompt and tools${details.system || details.tools ? " (in use)" : ""}`;
  const awaited = awaitedCall(turns);
  const placeholder = awaited ? `Type the result of ${awaited.call.name}` : "Type a message. Enter sends it";
  composer.show({ isBusy: Boolean(asking), placeholder });
  redraw(undoLine, undoable && [`${undoable.what} `, button("Undo", undo, { disabled: Boolean(asking) })]);
  transcript.show(current);
}

function drawStorageProblem() {
  const error = current?.saveError;
  if (!error) return setText(storageProblem, shelf.problem);
  const isFull = error.name === "QuotaExceededError";
  const cause = isFull ? "The browser's storage is full, so delete another conversation." : error.message;
  setText(storageProblem, `This conversation is not saved, and a reload would lose the latest of it. ${cause}`);
}

// Returns the request's model and tools, or says why nothing can be sent.
function settings() {
  if (current.asking || !picker.confirm()) return null;
  try {
    const parsed = tools.value.trim() ? JSON.parse(tools.value) : undefined;
    composer.say("");
    return { model: picker.value, tools: parsed };
  } catch (error) {
    composer.say(`The tools are not JSON: ${error.message}`);
    return null;
  }
}

// A failure with no text tells of a request that is about to change, so it goes.
function beginChange() {
  composer.say("");
  undoable = null;
  for (const turn of current.turns) {
    if (turn.role === "assistant" && turn.ending !== "unfinished" && isEmpty(turn)) current.remove(turn);
  }
}

// With nothing typed, this asks for the reply that the last message lacks.
function send(text, images) {
  const request = settings();
  if (!request) return false;
  beginChange();
  if (text.trim() || images.length) {
    const { answers } = awaitedCall(current.turns) ?? {};
    current.put(current.turnAfter(current.turns.at(-1), { role: answers ? "tool" : "user", text, images, answers }));
  }
  const last = current.turns.at(-1);
  if (last && last.role !== "assistant" && !awaitedCall(current.turns)) ask(current, last, request);
  draw();
  toEnd();
  return true;
}

function save(turn, asksAgain) {
  beginChange();
  current.put(turn);
  if (asksAgain) retry(turn);
  draw();
}

function remove(turn) {
  beginChange();
  current.remove(turn);
  if (!isEmpty(turn) || turn.images?.length) undoable = { what: "The message was deleted.", removed: turn };
  draw();
}

// Replaces a reply, or the reply to a message. The turns after it stay.
function retry(turn) {
  const request = settings();
  if (!request) return;
  const { turns } = current;
  let at = turns.findIndex(({ id }) => id === turn.id);
  if (turn.role !== "assistant") do at++; while (turns[at]?.role === "tool");
  const old = turns[at]?.role === "assistant" ? turns[at] : null;
  const previous = turns.slice(0, at).findLast(({ role }) => role !== "assistant");
  if (!previous) return composer.say("No message comes before this reply, so there is nothing to answer.");
  beginChange();
  if (old) current.remove(old);
  const added = ask(current, previous, request);
  if (old && !isEmpty(old)) undoable = { what: "A reply was replaced.", removed: old, added };
  following(draw);
}

function undo() {
  const { removed, added } = undoable;
  if (added) current.remove(added);
  current.put(removed);
  undoable = null;
  draw();
}

// Begins the reply that follows the turn `previous`, and returns it.
function ask(conversation, previous, request) {
  const history = conversation.turns.filter(({ order }) => order <= previous.order);
  const body = { ...request, messages: messages(conversation.details.system, history) };
  const reply = conversation.turnAfter(previous, { role: "assistant", model: request.model, ending: "unfinished" });
  const controller = new AbortController();
  conversation.asking = { reply, controller };
  conversation.put(reply);
  const drawSoon = throttled(() => conversation === current && following(() => transcript.draw(reply)), DRAW_EVERY);
  const saveSoon = throttled(() => conversation.asking?.reply === reply && conversation.put(reply), SAVE_EVERY);
  receive(reply, body, controller.signal, () => (drawSoon(), saveSoon())).then(() => {
    conversation.asking = null;
    conversation.put(reply);
    if (conversation === current) following(draw);
  });
  return reply;
}

function throttled(work, ms) {
  let timer = null;
  return () => (timer ??= setTimeout(() => {
    timer = null;
    work();
  }, ms));
}
