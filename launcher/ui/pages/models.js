import { act, get, keepFresh, live, pause } from "../api.js";
import { button, duration, empty, h, labelled, redraw, setOptions, size } from "../dom.js";

// A load holds one of the browser's six connections until it is done, so the others wait here.
const LOADS_AT_ONCE = 2;
const loads = new Map(); // Each model has an AbortController, in the order asked for.

export default function models(signal) {
  const [cards, peers] = [h("div.cards"), h("div")];
  const filter = h("input", { type: "search", size: 12, oninput: () => refresh() });
  const switchProfile = () => act("api/profiles/active", { method: "PUT", body: { name: profile.value || null } });
  const profile = h("select", { onchange: switchProfile });
  const profileLabel = Object.assign(labelled("Profile", profile), { hidden: true });

  const refresh = keepFresh(async () => {
    const status = await get("api/status?all", signal);
    const isWanted = (it) => `${it.id} ${it.name} ${it.state}`.toLowerCase().includes(filter.value.toLowerCase());
    const own = status.models.filter(isWanted);
    const remote = live.models.filter((it) => it.peerID && isWanted(it));
    const nothing = filter.value ? "No model matches." : "No model is configured. Run “llama-launcher init”, or add one to the config.";
    redraw(cards, own.map(card), !own.length && !remote.length && empty(nothing));
    redraw(peers, remote.length > 0 && [h("h2", {}, "On peers"), h("p.card", {}, remote.map(({ id }) => id).join(", "))]);
  }, signal, { on: ["modelStatus"], every: 1000 });
  keepFresh(async () => {
    const { active, profiles } = await get("api/profiles", signal);
    setOptions(profile, [["", "None"], ...profiles.map(({ id }) => [id])], active ?? "");
    profileLabel.hidden = !profiles.length;
  }, signal, { on: ["profileChanged"] });

  function unloadAll() {
    for (const id of loads.keys()) withdraw(id);
    act("api/models/unload", { method: "POST" });
  }

  const tools = [labelled("Filter", filter), profileLabel, button("Unload all", unloadAll, { className: "admin" })];
  return [h("div.bar", {}, h("h1", {}, "Models"), tools), cards, peers];
}

async function load(id) {
  if (loads.has(id)) return;
  const { signal } = loads.set(id, new AbortController()).get(id);
  while (!signal.aborted && [...loads.keys()].indexOf(id) >= LOADS_AT_ONCE) await pause(100);
  await act("models/load", { body: { model: id }, signal });
  if (!signal.aborted) loads.delete(id);
}

function withdraw(id) {
  loads.get(id)?.abort();
  loads.delete(id);
}

function unload(id) {
  withdraw(id);
  act("models/unload", { body: { model: id } });
}

function card(model) {
  const state = model.state === "stopped" && loads.has(model.id) ? "queued" : model.state;
  const [verb, toggle] = state === "stopped" ? ["Load", load] : ["Unload", unload];
  return h("article.card", { ariaLabel: model.id, "data-key": model.id },
    h("div.bar", {},
      h("h2", {}, model.name || model.id),
      h(`span.badge.${state}`, {}, state),
      button(verb, () => toggle(model.id), { ariaLabel: `${verb} ${model.id}`, value: verb })),
    model.description && h("p.faint", {}, model.description),
    model.loading_for !== null && progress(model),
    h("dl", {}, facts(model).filter(([, value]) => value).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)])),
    model.loss && h("p.bad", {}, `${model.loss[0].toUpperCase()}${model.loss.slice(1)}.`),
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
    ["Layers", Object.entries(model.layers).map(([device, count]) => `${count} on ${device}`).join(", ")],
    ["Memory", memory.filter(Boolean).join(", ")],
    ["Context", model.context && `${model.context.toLocaleString()} tokens`],
    ["Requests", (model.running || model.waiting) && `${model.running} running, ${model.waiting} waiting`],
    ["Unloads in", model.unloads_in > 0 && duration(Math.ceil(model.unloads_in) * 1000)],
    ["Last load", model.last_load_seconds && duration(model.last_load_seconds * 1000)],
    ["Saved prompts", model.prompt_cache_bytes && size(model.prompt_cache_bytes)],
    ["Prefill saved", model.prefill_saved_seconds && `about ${duration(model.prefill_saved_seconds * 1000)}`],
  ];
}

function findings({ findings }) {
  if (!findings.length) return h("div.faint", {}, "Its template needs no repair.");
  const remedy = (it) => (it.mended ? `Repaired${it.remedy.length ? ` by ${it.remedy.join(", ")}` : ""}.` : "No repair was found.");
  const fault = (it) => it.fault.replace(/Error: |Jinja Exception: /g, "").replace(/[.!]+$/, "");
  return h("details", {},
    h("summary", {}, `Its template mishandles ${findings.length} ${findings.length > 1 ? "kinds" : "kind"} of request`),
    h("ul", {}, findings.map((it) => h("li", {}, `Given ${it.sample}, it is ${fault(it)}. ${remedy(it)}`))));
}
