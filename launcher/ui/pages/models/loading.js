// Loads and unloads models. A load goes on when the page changes.

import { act, announce, call, get, notify, pause } from "../../api.js";
import { button } from "../../dom.js";
import { isAdmin } from "../../session.js";
import { isLoaded, loads, pinOn, stateOf } from "./words.js";

// A load holds one of the browser's six connections until it is done, so the others wait here.
const LOADS_AT_ONCE = 2;

export function toggle(model, overview) {
  const state = stateOf(model);
  const verb = state === "stopped" ? "Load" : isLoaded(model) || state === "stopping" ? "Unload" : "Cancel";
  const isOffered = isAdmin() || (verb === "Load" && !pinOn(model.id, overview));
  const action = () => (verb === "Load" ? load : unload)(model.id);
  return isOffered && button(verb, action, { ariaLabel: `${verb} ${model.id}`, "data-toggles": model.id });
}

// A model moves between sections as its state changes, and the focus goes with its button.
export function keepingFocus(element, draw) {
  const before = document.activeElement;
  draw();
  if (!before?.dataset.toggles || before === document.activeElement) return;
  const moved = element.querySelector(`[data-toggles="${CSS.escape(before.dataset.toggles)}"]`);
  // Only a load that has just been asked for is worth scrolling to.
  moved?.focus({ preventScroll: !loads.has(before.dataset.toggles) || before.textContent !== "Load" });
}

async function load(id) {
  if (loads.has(id)) return;
  const { signal } = loads.set(id, new AbortController()).get(id);
  notify("");
  announce("loads");
  while (!signal.aborted && [...loads.keys()].indexOf(id) >= LOADS_AT_ONCE) await pause(100);
  try {
    // `exact` keeps a profile's pin from starting another model in this one's place.
    await call("models/load", { body: { model: id, exact: true }, signal });
  } catch (error) {
    if (!signal.aborted && !(await showsItsFault(id))) notify(error.message);
  }
  if (!signal.aborted) loads.delete(id);
  announce("acted");
}

// A fault is shown with its model for as long as it holds, which a notice would outlast.
async function showsItsFault(id) {
  const overview = await get("api/overview").catch(() => null);
  return overview?.models.some((it) => it.id === id && it.fault);
}

function withdraw(id) {
  loads.get(id)?.abort();
  loads.delete(id);
}

async function unload(id) {
  withdraw(id);
  await act("models/unload", { body: { model: id } });
  announce("acted");
}

export async function unloadAll() {
  for (const id of loads.keys()) withdraw(id);
  await act("api/models/unload", { method: "POST" });
  announce("acted");
}
