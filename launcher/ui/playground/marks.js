// Says in words how a reply ended, and what the launcher did to its request.

import { h } from "../dom.js";
import { isEmpty } from "./reply.js";

const ENDINGS = {
  stopped: "Stopped before its end.",
  length: "Cut off at the token limit, or because the context is full.",
  filtered: "Cut off by the server's content filter.",
  broken: "Broken off:",
  failed: "Failed:",
  unfinished: "Unfinished: its page was closed or reloaded, or another tab is still receiving it.",
};

// These fixups take something away. The others only change a request's form.
const LOSSES = {
  "unsupported-media": "An image was dropped, because this model cannot see. The model got a note in its place.",
  "billing-header": "The system prompt's billing line was dropped.",
  "drop-reasoning": "The reasoning of earlier replies was dropped.",
  "keep-last-reasoning": "The reasoning of all but the last reply was dropped.",
  "tool-types": "A tool was reshaped, or dropped if it is a hosted one.",
  "schema-patterns": "A pattern in a tool's schema was simplified or dropped.",
  "schema-bounds": "A large bound in a tool's schema is not enforced.",
  "schema-dangling-refs": "A reference in a tool's schema was moved or dropped.",
};

// Names the model that answered, and also the name that was chosen if that is another.
export function author(asked, notes = {}) {
  const [model = asked] = notes.model ?? [];
  return model === asked ? model : `${model}, asked for as ${asked}`;
}

export function endingMark(reply) {
  const { ending, error, calls } = reply;
  if (ending === "whole") return isEmpty(reply) && h("p.mark", {}, "The model said nothing.");
  const isTooLong = /context (size|length|window)|too long|too large/i.test(error ?? "");
  return h(error ? "p.mark.bad" : "p.mark", error ? { role: "alert" } : {},
    [ENDINGS[ending], error, calls && "Its calls are not sent back to the model."].filter(Boolean).join(" "),
    isTooLong && "\nEdit or delete a long message, and try again.");
}

export function noteMarks({ fixups = [], dropped = [], failed = [], failover = [], truncated = [] } = {}) {
  const listed = (opening, items) => items.length > 0 && `${opening} ${items.join(", ")}.`;
  const losses = [
    ...fixups.map((name) => LOSSES[name]),
    dropped.includes("image") && !fixups.includes("unsupported-media")
      && "An image was dropped, because it could not be read as a picture. The model got text in its place.",
    listed("Dropped from the request:", dropped.filter((it) => it !== "image")),
    listed("Cut from the request:", truncated),
    listed("Fixups that failed:", failed),
    listed("Tried first, in vain:", failover),
  ];
  return [
    losses.filter(Boolean).map((text) => h("p.mark", {}, text)),
    fixups.length > 0 && h("p.small.faint", {}, listed("Fixups:", fixups)),
  ];
}
