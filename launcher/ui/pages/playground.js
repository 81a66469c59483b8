// Shows the mode that the address names, and a link to each other mode that some model can serve.

import { filter, link } from "../address.js";
import { get, keepFresh } from "../api.js";
import { h, redraw } from "../dom.js";
import chat from "../playground/chat.js";
import images from "../playground/images.js";
import rerank from "../playground/rerank.js";
import speech from "../playground/speech.js";
import transcription from "../playground/transcription.js";

const modes = new Map(Object.entries({ chat, images, speech, transcription, rerank }));
// A key that is not an admin's gets no events, so the list is also read now and then.
const LIST_EVERY = 10_000;

export default function playground(signal) {
  const shown = modes.get(filter("mode")) ?? chat;
  const tabs = h("div.modes");
  keepFresh(async () => {
    const { data } = await get("v1/models", signal);
    shown.offer(data.filter(shown.suits));
    const usable = [...modes].filter(([, mode]) => mode === chat || mode === shown || data.some(mode.suits));
    redraw(tabs, usable.length > 1 && usable.map(([name, mode]) => h("a", {
      href: link("playground", mode === chat ? {} : { mode: name }),
      ariaCurrent: mode === shown ? "true" : null,
    }, mode.title)));
  }, signal, { on: ["modelStatus", "profileChanged"], every: LIST_EVERY });
  return h("div.playground", {}, h("div.bar", {}, h("h1", {}, "Playground"), tabs), shown.enter(signal));
}
