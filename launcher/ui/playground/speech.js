// Reads a text aloud.

import { call, get } from "../api.js";
import { button, fill, h, labelled } from "../dom.js";
import { required, task } from "./task.js";

const EXTENSIONS = { "audio/mpeg": "mp3", "audio/x-wav": "wav", "audio/wave": "wav" };

const text = h("textarea", { rows: 4 });
const voice = h("input", { placeholder: "the server's default" });
const offered = h("span");

const speech = task({
  title: "Speech",
  capability: "audio_speech",
  verb: "Speak",
  fields: [
    labelled("Text", text),
    // Asking for the voices loads the model, which may evict another, so it takes a click.
    h("div.bar", {}, labelled("Voice", voice), button("List voices", () => speech.attempt(listVoices)), offered),
  ],
  onPick: () => fill(offered),
  async request(model, signal) {
    const body = { model, input: required(text, "Type the text first."), voice: voice.value.trim() || undefined };
    const response = await call("v1/audio/speech", { body, signal });
    return { response, present: async (it) => present(body, await it.blob()) };
  },
});

export default speech;

async function listVoices(model, signal) {
  const answer = await get(`v1/audio/voices?${new URLSearchParams({ model })}`, signal);
  // Servers agree neither on the list's name nor on whether a voice is more than a name.
  const voices = [answer, answer?.voices, answer?.data].find(Array.isArray) ?? [];
  const names = voices.map((it) => it?.id ?? it?.voice_id ?? it?.name ?? it).filter((it) => typeof it === "string");
  if (!names.length) throw new Error(`${model} lists no voices.`);
  fill(offered, h("select", { ariaLabel: "Listed by the server", onchange: ({ target }) => (voice.value = target.value) },
    h("option", { value: "" }, `Choose among ${names.length}`),
    names.map((value) => h("option", { value }, value))));
}

function present({ input, voice }, sound) {
  if (!sound.size || /^text\/|json/.test(sound.type)) throw new Error("The server's answer has no sound.");
  // A blob has this page's origin, so it must never have a type that a browser would run.
  const type = sound.type.match(/^audio\/[\w-]+(?=;|$)/)?.[0] ?? "audio/mpeg";
  const src = URL.createObjectURL(sound.slice(0, sound.size, type));
  const trouble = h("p.bad");
  const onerror = () => (trouble.textContent = "The browser cannot play this sound, but you can download it.");
  return [
    h("p.plain", {}, input),
    voice && h("p.small.faint", {}, `Spoken by ${voice}`),
    h("figure", {},
      h("audio", { src, controls: true, autoplay: true, onerror }),
      h("a", { href: src, download: `speech.${EXTENSIONS[type] ?? type.slice("audio/".length)}` }, "Download")),
    trouble,
  ];
}
