// Makes images, through OpenAI's route or through Stable Diffusion WebUI's, which has more controls.

import { call } from "../api.js";
import { h, labelled } from "../dom.js";
import { required, task } from "./task.js";

// These are the first characters of each format, in base64.
const FORMATS = { "/9j/": "jpeg", UklG: "webp", R0lG: "gif" };

const number = (placeholder) => h("input", { type: "number", placeholder });
const prompt = h("textarea", { rows: 3 });
const negative = h("textarea", { rows: 1 });
const [width, height] = [512, 512].map((value) => h("input", { type: "number", value, min: 64, step: 64 }));
const [steps, guidance, seed] = [number("default"), number("default"), number("random")];
const extras = h("div.stack", { hidden: true },
  labelled("What to avoid", negative),
  h("div.bar", {}, labelled("Steps", steps), labelled("Guidance", guidance), labelled("Seed", seed)));
const route = h("select", { onchange: () => (extras.hidden = route.selectedIndex === 0) },
  h("option", { value: "v1/images/generations" }, "OpenAI"),
  h("option", { value: "sdapi/v1/txt2img" }, "SD WebUI"));

export default task({
  title: "Images",
  capability: "image_generation",
  verb: "Generate",
  fields: [
    labelled("Prompt", prompt),
    h("div.bar", {}, labelled("Width", width), labelled("Height", height), labelled("API", route)),
    extras,
  ],
  async request(model, signal) {
    const text = required(prompt, "Describe the image first.");
    const body = { model, prompt: text, ...(extras.hidden ? openAiFields() : webUiFields()) };
    return { response: await call(route.value, { body, signal }), present: async (it) => present(text, await it.json()) };
  },
});

const given = (input) => (input.value === "" ? undefined : input.valueAsNumber);

function openAiFields() {
  const size = width.value && height.value ? `${width.value}x${height.value}` : undefined;
  return { size, response_format: "b64_json" };
}

function webUiFields() {
  const numbers = Object.entries({ width, height, steps, cfg_scale: guidance }).map(([name, input]) => [name, given(input)]);
  return { negative_prompt: negative.value, seed: given(seed) ?? -1, ...Object.fromEntries(numbers) };
}

function present(text, answer) {
  const listed = answer?.images ?? answer?.data?.map((it) => it.b64_json ?? it.url) ?? [];
  const images = listed.filter((it) => typeof it === "string");
  if (!images.length) throw new Error("The server's answer has no image.");
  return [h("p.plain", {}, text), images.map((image) => picture(image, text))];
}

function picture(image, alt) {
  // An address is only linked, so that the page fetches nothing from elsewhere.
  if (/^https?:\/\//i.test(image)) {
    return h("p", {}, "The server keeps the image at ", h("a", { href: image, target: "_blank", rel: "noreferrer" }, image));
  }
  const encoded = image.replace(/^data:[^,]*,/, "");
  const format = FORMATS[encoded.slice(0, 4)] ?? "png";
  const src = `data:image/${format};base64,${encoded}`;
  return h("figure", {}, h("img", { src, alt }), h("a", { href: src, download: `image.${format}` }, "Download"));
}
