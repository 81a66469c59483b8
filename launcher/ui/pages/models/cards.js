// Draws a model that is loaded, waiting or broken.

import { link } from "../../address.js";
import { duration, h, size } from "../../dom.js";
import { toggle } from "./loading.js";
import { heldBy } from "./pools.js";
import { ago, badge, count, factList, isBroken, linkTo, pinOn, sentence } from "./words.js";

export function card(model, overview) {
  return h("article.card", { ariaLabel: model.id, "data-key": model.id },
    h("div.bar", {}, h("h3", {}, linkTo(model)), badge(model), toggle(model, overview)),
    model.description && h("p.faint", {}, model.description),
    pin(model, overview),
    model.loading_for !== null && progress(model),
    factList(facts(model, overview)),
    model.loss && h("p.bad", {}, sentence(model.loss)),
    isBroken(model) && fault(model, { open: true }),
    model.findings && findings(model));
}

// A model that is waiting or broken has less to say.
export function row(model, overview) {
  const waits = [
    model.waiting && `${count(model.waiting, "request")} waiting`,
    model.place_in_line && `number ${model.place_in_line} in line`,
  ];
  return h("article", { ariaLabel: model.id, "data-key": model.id },
    h("div.bar", {}, h("h3", {}, linkTo(model)), badge(model), toggle(model, overview)),
    pin(model, overview),
    isBroken(model) ? fault(model) : h("p.faint", {}, waits.filter(Boolean).join(", ")));
}

const pin = (model, overview) => pinOn(model.id, overview) && h("p.pinned", {}, pinOn(model.id, overview));

// A server's last lines follow the cause, and the very last is usually the one that explains it.
function fault({ id, fault: { cause, seconds_ago: seconds } }, { open = false } = {}) {
  const [first, ...output] = cause.trimEnd().split("\n");
  const log = h("a.admin", { href: link("logs", { source: id }) }, "Its log");
  return [
    h("p.bad", {}, first),
    output.length === 1 && h("pre", {}, output[0]),
    output.length > 1 && h("details", { open },
      h("summary", {}, h("code", {}, output.at(-1))),
      h("pre", { tabIndex: 0 }, output.join("\n"))),
    seconds !== null && h("p.faint", {}, `${sentence(ago(seconds))} `, log),
  ];
}

function progress({ loading_for: taken, last_load_seconds: usual, downloaded_bytes: downloaded }) {
  const known = usual && !downloaded ? { value: Math.min(taken / usual, 0.97) } : {};
  const words = downloaded ? `Downloading, ${size(downloaded)} so far` : `Loading for ${duration(taken * 1000)}`;
  return [h("progress", { ariaLabel: "Load progress", ...known }), h("div.faint", {}, words)];
}

function facts(model, overview) {
  const ownCommand = !model.backend && !model.devices && "its own command";
  return [
    ["Id", model.name && model.id],
    ["Memory", heldBy(model.id, overview)],
    ["Requests", (model.running || model.waiting) && `${model.running} running, ${model.waiting} waiting`],
    ["Place in line", model.place_in_line],
    ["Runs on", ownCommand || [model.backend, model.devices !== "none" && model.devices].filter(Boolean).join(", ")],
    ["Layers", Object.entries(model.layers).map(([device, layers]) => `${layers} on ${device}`).join(", ")],
    ["Context", model.context && `${model.context.toLocaleString()} tokens`],
    ["Aliases", model.aliases.join(", ")],
    ["Unloads in", model.unloads_in > 0 && duration(Math.ceil(model.unloads_in) * 1000)],
    ["Last load", model.last_load_seconds && duration(model.last_load_seconds * 1000)],
    ["Saved prompts", model.prompt_cache_bytes && size(model.prompt_cache_bytes)],
    ["Prefill saved", model.prefill_saved_seconds && `about ${duration(model.prefill_saved_seconds * 1000)}`],
  ];
}

function findings({ findings }) {
  if (!findings.length) return h("div.faint", {}, "Its template needs no repair.");
  const by = (it) => (it.remedy.length ? ` by ${it.remedy.join(", ")}` : "");
  const remedy = (it) => (it.mended ? `Repaired${by(it)}.` : "No repair was found.");
  const what = (it) => it.fault.replace(/Error: |Jinja Exception: /g, "").replace(/[.!]+$/, "");
  return h("details", { "data-key": "findings" },
    h("summary", {}, `Its template mishandles ${count(findings.length, "kind")} of request`),
    h("ul", {}, findings.map((it) => h("li", {}, `Given ${it.sample}, it is ${what(it)}. ${remedy(it)}`))));
}
