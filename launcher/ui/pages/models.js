import { act, call, get, keepFresh } from "../api.js";
import { button, duration, empty, h, labelled, redraw, setOptions, size } from "../dom.js";

const opened = new Set(); // the models whose findings are unfolded

export default function models(signal) {
  const cards = h("div.cards");
  const switchProfile = () => act("api/profiles/active", { method: "PUT", body: { name: profile.value || null } });
  const profile = h("select", { onchange: switchProfile });
  const profileLabel = Object.assign(labelled("Profile", profile), { hidden: true });

  keepFresh(async () => {
    const status = await get("api/status?all", signal);
    redraw(cards, status.models.map(card), !status.models.length && empty("No model is configured. Run “llama-launcher init”, or add one to the config."));
  }, signal, { on: ["modelStatus"], every: 1000 });
  keepFresh(async () => {
    const { active, profiles } = await get("api/profiles", signal);
    setOptions(profile, [["", "None"], ...profiles.map(({ id }) => [id])]);
    profile.value = active ?? "";
    profileLabel.hidden = !profiles.length;
  }, signal, { on: ["profileChanged"] });

  const unloadAll = button("Unload all", () => act("api/models/unload", { method: "POST" }));
  return [h("div.bar", {}, h("h1", {}, "Models"), profileLabel, unloadAll), cards];
}

function card(model) {
  const isStopped = model.state === "stopped";
  const body = { model: model.id };
  // A start that fails is shown on the card.
  const toggle = () => (isStopped ? call("models/load", { body }).catch(() => {}) : act("models/unload", { body }));
  const verb = isStopped ? "Load" : "Unload";
  return h("article.card", { ariaLabel: model.id },
    h("div.bar", {},
      h("h2", {}, model.name || model.id),
      h(`span.badge.${model.state}`, {}, model.state),
      button(verb, toggle, { ariaLabel: `${verb} ${model.id}`, "data-focus": `toggle ${model.id}` })),
    model.description && h("p.faint", {}, model.description),
    model.loading_for !== null && progress(model),
    h("dl", {}, facts(model).filter(([, value]) => value).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)])),
    model.failure && h("pre.bad", {}, model.failure),
    model.findings && findings(model));
}

function progress({ loading_for: taken, last_load_seconds: usual, downloaded_bytes: downloaded }) {
  const known = usual && !downloaded ? { value: Math.min(taken / usual, 0.97) } : {};
  const words = downloaded ? `Downloading, ${size(downloaded)} so far` : `Loading for ${duration(taken * 1000)}`;
  return [h("progress", { ariaLabel: "Load progress", ...known }), h("div.faint", {}, words)];
}

function facts(model) {
  const gpus = Object.entries(model.measured_bytes).filter(([pool]) => pool !== "host" && model.state !== "stopped");
  const memory = [...gpus.map(([pool, bytes]) => `${size(bytes)} of ${pool}`), model.ram_bytes && `${size(model.ram_bytes)} of RAM`];
  return [
    ["Id", model.name && model.id],
    ["Runs on", [model.backend, model.devices !== "none" && model.devices].filter(Boolean).join(", ") || "its own command"],
    ["Memory", memory.filter(Boolean).join(", ")],
    ["Context", model.context && `${model.context.toLocaleString()} tokens`],
    ["Requests", (model.running || model.waiting) && `${model.running} running, ${model.waiting} waiting`],
    ["Unloads in", model.unloads_in > 0 && duration(Math.ceil(model.unloads_in) * 1000)],
    ["Last load", model.last_load_seconds && duration(model.last_load_seconds * 1000)],
    ["Saved prompts", model.prompt_cache_bytes && size(model.prompt_cache_bytes)],
  ];
}

function findings({ id, findings }) {
  if (!findings.length) return h("div.faint", {}, "Its template needs no repair.");
  const remedy = (it) => (it.mended ? `Repaired${it.remedy.length ? ` by ${it.remedy.join(", ")}` : ""}.` : "No repair was found.");
  const fault = (it) => it.fault.replace(/Error: |Jinja Exception: /g, "").replace(/[.!]+$/, "");
  const ontoggle = ({ target }) => (target.open ? opened.add(id) : opened.delete(id));
  return h("details", { open: opened.has(id), ontoggle },
    h("summary", { "data-focus": `findings ${id}` }, `Its template mishandles ${findings.length} ${findings.length > 1 ? "kinds" : "kind"} of request`),
    h("ul", {}, findings.map((it) => h("li", {}, `Given ${it.sample}, it is ${fault(it)}. ${remedy(it)}`))));
}
