// Draws the names that are no local model: peers with their models, and selectors.

import { act, announce } from "../../api.js";
import { button, h, table } from "../../dom.js";
import { isAdmin } from "../../session.js";
import { ago, count, sentence } from "./words.js";

const STATES = { up: ["ready", "reachable"], down: ["broken", "down"], unknown: ["unknown", "not checked"] };
const MOST_UNFOLDED = 8;

export function peerCard({ id, state, cause, seconds_ago: seconds, models }) {
  const [look, word] = STATES[state];
  const listed = models.map((it) => `${id}/${it}`).join(", ");
  const names = listed ? h(`p.served.${state}`, {}, listed) : h("p.faint", {}, "It has listed no model.");
  const isLong = models.length > MOST_UNFOLDED;
  return h("article.card", { ariaLabel: `Peer ${id}`, "data-key": id },
    h("div.bar", {},
      h("h3", {}, id),
      h(`span.badge.${look}`, {}, word),
      isAdmin() && button("Check", () => check(id), { ariaLabel: `Check ${id}` })),
    cause && h("p.bad", {}, sentence(cause)),
    isLong ? h("details", {}, h("summary", {}, count(models.length, "model")), names) : names,
    seconds >= 60 && h("p.faint", {}, `That was ${ago(seconds)}.`));
}

async function check(id) {
  await act(`api/peers/${encodeURIComponent(id)}/check`, { method: "POST" });
  announce("acted");
}

export function selectorTable(selectors) {
  const named = (it) => [it.id, " ", h("span.faint", {}, it.description || it.name)];
  const cells = (it) => [named(it), it.strategy, it.targets.join(", ")];
  return table(["Selector", "Strategy", "Targets"], selectors.map(cells), selectors.map(({ id }) => id));
}
