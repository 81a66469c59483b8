// Writes down what is said in a sound file.

import { call } from "../api.js";
import { copyButton } from "../clipboard.js";
import { h, labelled } from "../dom.js";
import { task } from "./task.js";

const sound = h("input", { type: "file", accept: "audio/*,video/mp4,video/webm" });
const language = h("input", { placeholder: "such as en", size: 10 });

export default task({
  title: "Transcription",
  capability: "audio_transcriptions",
  verb: "Transcribe",
  fields: h("div.bar", {}, labelled("Sound file", sound), labelled("Language", language)),
  async request(model, signal) {
    const [file] = sound.files;
    if (!file) throw new Error("Choose a sound file first.");
    const body = new FormData();
    body.set("model", model);
    if (language.value.trim()) body.set("language", language.value.trim());
    body.set("file", file);
    return { response: await call("v1/audio/transcriptions", { body, signal }), present: (it) => present(file.name, it) };
  },
});

async function present(name, response) {
  const isPlain = response.headers.get("Content-Type")?.startsWith("text/plain");
  const text = isPlain ? await response.text() : (await response.json())?.text;
  if (typeof text !== "string") throw new Error("The server's answer has no text.");
  const heard = [h("p.plain", {}, text.trim()), h("div.actions", {}, copyButton(() => text))];
  return [h("p.small.faint", {}, name), text.trim() ? heard : h("p.mark", {}, "The model heard no words.")];
}
