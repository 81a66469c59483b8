// Names a model's state and faults, in the same way wherever they are shown.

import { link } from "../../address.js";
import { duration, h } from "../../dom.js";

// Each load that this tab has asked for has an AbortController here, in the order of asking.
export const loads = new Map();

const FAULTS = {
  file: "missing file",
  backend: "no backend",
  download: "download failed",
  start: "failed to start",
  crash: "crashed",
};

export const stateOf = (model) => (model.state === "stopped" && loads.has(model.id) ? "queued" : model.state);
export const isLoaded = (model) => ["ready", "draining"].includes(model.state);
export const isBroken = (model) => Boolean(model.fault) && stateOf(model) === "stopped";
export const stateName = (model) => (isBroken(model) ? FAULTS[model.fault.kind] : stateOf(model));
export const badge = (model) => h(`span.badge.${isBroken(model) ? "broken" : stateOf(model)}`, {}, stateName(model));

export const count = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1).replace(/\.$/, "")}.`;
export const pageOf = (id) => link("models/model", { name: id });
export const linkTo = (model) => h("a", { href: pageOf(model.id) }, model.name || model.id);

export function ago(seconds) {
  if (seconds >= 86_400) return `${count(Math.floor(seconds / 86_400), "day")} ago`;
  return seconds < 60 ? "just now" : `${duration(seconds * 1000).replace(/ \d+ s$/, "")} ago`;
}

// Says where the active profile sends requests for this name, unless they come to the model itself.
export function pinOn(id, { pins, profile }) {
  if (!Object.hasOwn(pins, id) || pins[id] === id) return "";
  return pins[id] ? `The profile ${profile} sends its requests to ${pins[id]}.` : `The profile ${profile} disables it.`;
}

export function factList(facts) {
  const known = facts.filter(([, value]) => value);
  return h("dl", {}, known.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}
