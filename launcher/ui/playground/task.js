// Makes a mode that sends one request from a form, and lists the results, the latest first.

import { filter, setFilters } from "../address.js";
import { button, duration, h } from "../dom.js";
import { author } from "./marks.js";
import { Picker } from "./picker.js";
import { notesOf } from "./reply.js";
import { setText } from "./widgets.js";

// `request(model, signal)` returns a `response`, and a function `present` that turns it into nodes.
// Either may throw an error whose message is for the user.
export function task({ title, capability, verb, fields, request, onPick = () => {} }) {
  let running = null;
  let wasUnreachable = false;
  const problem = h("p.bad", { role: "alert" });
  const progress = h("span.faint");
  const results = h("div.stack");
  const starter = button(verb, run, { className: "primary" });
  const stopper = button("Stop", () => running?.abort(), { disabled: true });
  const picker = new Picker((model) => {
    if (element.isConnected) setFilters({ model });
    setText(problem, "");
    onPick();
  });
  const element = h("div.stack.task", {},
    h("div.card.stack", { oninput: () => setText(problem, "") },
      h("div", {}, picker.element), picker.warning, fields, h("div.bar", {}, starter, stopper, progress), problem),
    results);

  // Runs one piece of work at a time with the chosen model, and shows its failure.
  async function attempt(work) {
    if (running || !picker.confirm()) return;
    setText(problem, "");
    setRunning(new AbortController(), `Waiting for ${picker.value}…`);
    try {
      await work(picker.value, running.signal);
    } catch (error) {
      wasUnreachable = error.status === 0;
      const message = error instanceof SyntaxError ? "The server's answer is not JSON." : error.message;
      if (!running.signal.aborted) setText(problem, message);
    }
    setRunning(null, running.signal.aborted ? "Stopped." : "");
  }

  function setRunning(controller, text) {
    running = controller;
    [starter.disabled, stopper.disabled, progress.textContent] = [Boolean(running), !running, text];
  }

  function run() {
    return attempt(async (model, signal) => {
      const began = performance.now();
      const { response, present } = await request(model, signal);
      const nodes = await present(response);
      const card = h("div.card.result", {},
        h("div.who", {},
          h("strong", {}, author(model, notesOf(response))),
          h("span.small.faint", {}, duration(performance.now() - began))),
        nodes,
        h("div.actions", {}, button("Delete", () => discard(card))));
      results.prepend(card);
      card.scrollIntoView({ block: "nearest" });
    });
  }

  return {
    title,
    attempt,
    suits: ({ capabilities }) => Boolean(capabilities?.[capability]),
    offer(models) {
      picker.offer(models);
      if (wasUnreachable) setText(problem, ""); // This list shows that the launcher is back.
    },
    enter() {
      picker.show(filter("model") || picker.value);
      setFilters({ model: picker.value });
      return element;
    },
  };
}

function discard(card) {
  for (const { src } of card.querySelectorAll("[src^='blob:']")) URL.revokeObjectURL(src);
  card.remove();
}

export function required(input, complaint) {
  if (!input.value.trim()) throw new Error(complaint);
  return input.value;
}
