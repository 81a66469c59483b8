// Streams a model's reply into a turn, and records how it ended and what the launcher changed.

import { call, texts } from "../api.js";

const NOTE = /^x-llama-launcher-(\w+)$/i;
// `sendLoadingState` writes a load's progress into the reasoning, though no model thought it.
const LOAD_PROGRESS = /^(━{5}\nllama-swap loading model: [^━]*(━{5}\n?|$))+/;

// Sets `reply.ending` to whole, length, filtered, stopped, broken or failed.
export async function receive(reply, body, signal, onPiece) {
  let finish, thought = "";
  try {
    const response = await call("v1/chat/completions", { body: { ...body, stream: true }, signal });
    reply.notes = notesOf(response);
    for await (const line of lines(response)) {
      // Notes come as comments if a long wait has sent the headers early.
      const [, name, value] = line.match(/^: ([\w-]+): (.*)/) ?? [];
      if (name) Object.assign(reply.notes, notesOf({ headers: [[name, value]] }));
      if (/^data: ?\[DONE\]/.test(line)) finish ??= "stop";
      if (!/^data: ?\{/.test(line)) continue;
      const { error, choices, timings } = JSON.parse(line.slice(5));
      if (error) throw new Error(error.message ?? String(error));
      const delta = choices?.[0]?.delta ?? {};
      thought += delta.reasoning_content ?? delta.reasoning ?? "";
      reply.reasoning = thought.replace(LOAD_PROGRESS, "");
      reply.text += delta.content ?? delta.refusal ?? "";
      for (const piece of delta.tool_calls ?? []) extendCall(reply, piece);
      if (timings) reply.speed = { tokens: timings.predicted_n, perSecond: timings.predicted_per_second };
      finish = choices?.[0]?.finish_reason ?? finish;
      onPiece();
    }
    if (!finish) throw new Error("The stream ended before the reply did.");
    reply.ending = { length: "length", content_filter: "filtered" }[finish] ?? "whole";
  } catch (error) {
    if (signal.aborted) reply.ending = "stopped";
    else {
      reply.ending = isEmpty(reply) ? "failed" : "broken";
      reply.error = error instanceof TypeError ? "The connection to the launcher broke." : error.message;
    }
  }
}

export const isEmpty = ({ text, reasoning, calls }) => !(text || reasoning || calls?.length);

// Returns the launcher's headers as lists, such as {fixups: ["merge-turns"], model: ["qwen"]}.
export function notesOf({ headers }) {
  const notes = {};
  for (const [header, value] of headers) {
    const [, name] = header.match(NOTE) ?? [];
    if (name) notes[name.toLowerCase()] = value.split(", ").map(unescaped);
  }
  return notes;
}

function unescaped(item) {
  try {
    return decodeURIComponent(item);
  } catch {
    return item; // A long header is cut, perhaps inside an escape.
  }
}

async function* lines(response) {
  let held = "";
  for await (const text of texts(response)) {
    const whole = (held + text).split(/\r?\n/);
    held = whole.pop();
    yield* whole;
  }
  yield held;
}

function extendCall(reply, { index = 0, id, function: piece }) {
  const calls = (reply.calls ??= []);
  const made = (calls[Math.min(index, calls.length)] ??= { id: id ?? `call_${index}`, name: "", arguments: "" });
  for (const key of ["name", "arguments"]) made[key] += piece?.[key] ?? "";
}
