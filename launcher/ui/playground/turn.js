// Draws one turn of a conversation, or its editor.

import { copyButton } from "../clipboard.js";
import { button, h, redraw } from "../dom.js";
import { markdown } from "../markdown.js";
import { callAnsweredBy } from "./conversation.js";
import { author, endingMark, noteMarks } from "./marks.js";
import { isEmpty } from "./reply.js";
import { thumbnails } from "./widgets.js";

// `view` has the conversation, the ids of the turns that are shown raw, and what the buttons do.
export function turnContents(turn, view) {
  const { asking, turns } = view.conversation;
  const isLive = asking?.reply === turn;
  const isReply = turn.role === "assistant";
  const isRaw = view.raw.has(turn.id);
  const change = (text, action) => button(text, () => action(turn), { className: "changes" });
  return [
    h("div.who", {}, speaker(turn, turns), turn.isEdited && h("span.badge", {}, "edited"), speed(turn)),
    h("div.said", {}, isReply ? reply(turn, isRaw, isLive) : [h("div.plain.typed", {}, turn.text), thumbnails(turn.images)]),
    isReply && h("div.marks", {}, !isLive && endingMark(turn), noteMarks(turn.notes)),
    h("div.actions", {},
      turn.text && copyButton(() => turn.text),
      turn.text && isReply && button("Raw", () => view.toggleRaw(turn), { ariaPressed: isRaw }),
      !(isReply && isEmpty(turn)) && change("Edit", view.edit),
      change("Try again", view.retry),
      change("Delete", view.remove)),
  ];
}

function speaker(turn, turns) {
  if (turn.role === "user") return h("strong", {}, "You");
  if (turn.role === "assistant") return h("strong", {}, author(turn.model, turn.notes));
  const call = callAnsweredBy(turn, turns);
  if (!call) return h("strong", {}, "Result of a call that is gone, so it is not sent");
  return [h("strong", {}, `Result of ${call.name}`), h("code.faint", {}, call.id)];
}

// The time of a single token says nothing about speed.
function speed({ speed: { tokens, perSecond } = {} }) {
  return tokens > 1 && perSecond > 0 && h("span.small.faint", {}, `${tokens} tokens, ${perSecond.toFixed(1)} a second`);
}

function reply(turn, isRaw, isLive) {
  if (isLive && isEmpty(turn)) return h("span.faint", {}, "Waiting for the model…");
  return [
    turn.reasoning && h("details", { open: true },
      h("summary", {}, "Reasoning"), h("div.plain.faint", {}, turn.reasoning.trim())),
    isRaw ? h("pre.raw", {}, turn.text) : h("div.markdown", {}, markdown(turn.text)),
    (turn.calls ?? []).map((call) => h("div.call", {},
      h("div", {}, "Calls ", h("strong", {}, call.name), " ", h("code.faint", {}, call.id)),
      h("pre", {}, call.arguments))),
  ];
}

// `close` gets the changed turn, if there is one, and whether a new reply is wanted.
export function editor(turn, close) {
  const text = h("textarea", { value: turn.text, rows: 6, ariaLabel: "Edited text" });
  const pictures = h("div");
  let images = turn.images ?? [];
  const drawImages = () => redraw(pictures, thumbnails(images, (at) => {
    images = images.toSpliced(at, 1);
    drawImages();
  }));
  const changed = () => ({ ...turn, text: text.value, images, isEdited: turn.isEdited || text.value !== turn.text });
  text.onkeydown = (event) => void (event.key === "Escape" && close());
  drawImages();
  return [text, pictures, h("div.bar", {},
    turn.role !== "assistant" && button("Save and ask", () => close(changed(), true)),
    button("Save", () => close(changed())),
    button("Cancel", () => close()))];
}
