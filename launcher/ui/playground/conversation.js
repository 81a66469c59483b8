// One conversation: its turns, what of them is not yet saved, and what a model is sent.

import * as store from "./store.js";

const TITLE_LENGTH = 80;

// `crypto.randomUUID` is missing on plain HTTP.
export const newId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);
const noChanges = () => ({ details: {}, turns: new Map() });

export class Conversation {
  details = { title: "", model: "", system: "", tools: "", updated: 0 };
  turns = [];
  asking = null; // This has the `reply` under way, and the `controller` that stops it.
  saveError = null;
  #unsaved = noChanges();
  #queue = Promise.resolve();
  #isDeleted = false;

  constructor(id, onSaved) {
    this.id = id;
    this.onSaved = onSaved;
  }

  // Takes what the browser has stored, under whatever this tab has yet to save.
  load() {
    return this.#inOrder(async () => {
      const { details, turns } = await store.read(this.id);
      if (!details) return;
      const byId = new Map([...turns.map((it) => [it.id, it]), ...this.#unsaved.turns]);
      if (this.asking) byId.set(this.asking.reply.id, this.asking.reply);
      this.details = { ...details, ...this.#unsaved.details };
      this.turns = [...byId.values()].filter(Boolean).sort((a, b) => a.order - b.order);
    });
  }

  set(details) {
    Object.assign(this.details, details);
    Object.assign(this.#unsaved.details, details);
    const { system, tools, updated } = this.details;
    if (system || tools || updated) this.#touch(); // A model alone is not worth a place in the list.
  }

  // Adds a turn, or records a change to it.
  put(turn) {
    this.turns = [...this.turns.filter(({ id }) => id !== turn.id), turn].sort((a, b) => a.order - b.order);
    this.#unsaved.turns.set(turn.id, turn);
    this.#touch();
  }

  remove(turn) {
    this.turns = this.turns.filter(({ id }) => id !== turn.id);
    this.#unsaved.turns.set(turn.id, null);
    this.#touch();
  }

  // Makes a turn whose place is right after `previous`.
  turnAfter(previous, fields) {
    const next = previous && this.turns.find(({ order }) => order > previous.order);
    const order = next ? (previous.order + next.order) / 2 : Math.max(Date.now(), (previous?.order ?? 0) + 1);
    return { id: newId(), order, text: "", ...fields };
  }

  // Keeps a reply that is still ending from bringing the conversation back.
  abandon() {
    this.#isDeleted = true;
    this.asking?.controller.abort();
    return this.#queue;
  }

  save() {
    return this.#inOrder(async () => {
      const changes = this.#unsaved;
      if (this.#isDeleted || !changes.details.updated) return;
      this.#unsaved = noChanges();
      try {
        await store.write(this.id, changes, this);
        this.saveError = null;
      } catch (error) {
        const later = this.#unsaved;
        this.#unsaved = {
          details: { ...changes.details, ...later.details },
          turns: new Map([...changes.turns, ...later.turns]),
        };
        this.saveError = error;
      }
      this.onSaved();
    });
  }

  #touch() {
    const opening = this.turns.find(({ role, text }) => role === "user" && text.trim());
    const details = { title: opening?.text.trim().slice(0, TITLE_LENGTH) ?? "", updated: Date.now() };
    Object.assign(this.details, details);
    Object.assign(this.#unsaved.details, details);
    this.save();
  }

  #inOrder(work) {
    const done = this.#queue.then(work);
    this.#queue = done.catch(() => {});
    return done;
  }
}

// Half a call would spoil every later request, so only a whole reply's calls count.
export const callsOf = (turn) => (turn.ending === "whole" && turn.calls) || [];

// A result names its reply too, because some servers use the same call ids in every reply.
export function callAnsweredBy(result, turns) {
  const reply = turns.find(({ id }) => id === result.answers.reply);
  return reply && callsOf(reply)[result.answers.index];
}

// Returns the first of the last reply's calls that has no result yet.
export function awaitedCall(turns) {
  const reply = turns.findLast(({ role }) => role !== "tool");
  if (!reply) return null;
  const isAnswered = (index) => turns.some(({ answers }) => answers?.reply === reply.id && answers.index === index);
  const index = callsOf(reply).findIndex((call, at) => !isAnswered(at));
  return index < 0 ? null : { call: reply.calls[index], answers: { reply: reply.id, index } };
}

export function messages(system, turns) {
  const said = turns.map((turn) => message(turn, turns)).filter(Boolean);
  return system ? [{ role: "system", content: system }, ...said] : said;
}

function message(turn, turns) {
  const { role, text, reasoning, images = [] } = turn;
  if (role === "assistant") {
    const calls = callsOf(turn).map(({ id, ...made }) => ({ id, type: "function", function: made }));
    if (!text && !calls.length) return null;
    return { role, content: text, reasoning_content: reasoning || undefined, tool_calls: calls.length ? calls : undefined };
  }
  const pictures = images.map((url) => ({ type: "image_url", image_url: { url } }));
  const content = pictures.length ? [{ type: "text", text }, ...pictures] : text;
  if (role === "user") return { role, content };
  const call = callAnsweredBy(turn, turns);
  return call && { role, tool_call_id: call.id, content };
}
