// Shows what is loaded, waiting and broken, and then every other model.

import { filter, link, setFilters } from "../../address.js";
import { call, notify } from "../../api.js";
import { button, empty, h, redraw } from "../../dom.js";
import { isAdmin, refreshSession, session } from "../../session.js";
import { card, row } from "./cards.js";
import { keepingFocus, unloadAll } from "./loading.js";
import { peerCard, selectorTable } from "./others.js";
import { watchOverview } from "./overview.js";
import { pools } from "./pools.js";
import { pins, profileMenu } from "./profiles.js";
import { pullForm, pullRow } from "./pulls.js";
import { search } from "./search.js";
import { stoppedTable } from "./stopped.js";
import { count, isBroken, isLoaded, stateOf } from "./words.js";

export default function list(signal) {
  const [summary, content] = [h("span.faint"), h("div")];
  const query = h("input", { type: "search", ariaLabel: "Filter", placeholder: "Filter", value: filter("filter") });
  query.oninput = () => (setFilters({ filter: query.value }), draw());
  const profile = profileMenu();
  const pulling = pullForm(signal);
  const reloaded = h("span.faint");

  const draw = watchOverview(signal, (overview) => {
    profile.show(overview);
    if (session.reload_failure) reloaded.textContent = "";
    redraw(summary, inShort(overview));
    keepingFocus(content, () => redraw(content, sections(overview, query.value)));
  });

  async function reload() {
    notify("");
    reloaded.textContent = "";
    const done = await call("api/reload", { method: "POST" }).catch((error) => {
      if (error.status !== 400) notify(error.message); // A refusal is shown above every page.
    });
    await refreshSession();
    if (done) reloaded.textContent = `Reloaded at ${new Date().toLocaleTimeString()}.`;
  }

  const reloader = button("Reload", reload, { title: "Read the config again" });
  const forAdmins = [profile.element, pulling.opener, reloader, button("Unload all", unloadAll)];
  const connect = h("a", { href: link("models/connect") }, "Connect a client");
  return h("div.models", {},
    h("div.bar.title", {}, h("h1", {}, "Models"), summary),
    h("div.bar.tools", {}, query, isAdmin() && forAdmins, connect, reloaded),
    !isAdmin() && h("p.faint", {}, limits()),
    pulling.element,
    content);
}

function limits() {
  const some = session.has_every_model ? "" : "You see only the models that this key may use. ";
  return `${some}You may load models, but not unload or change them: ${session.why_not_admin}.`;
}

function inShort({ models, peers, pulls = [] }) {
  const waiting = models.reduce((sum, it) => sum + it.waiting, 0);
  const broken = models.filter(isBroken).length;
  const down = peers.filter((it) => it.state === "down").length;
  const pulling = pulls.filter((it) => !it.model && !it.error).length;
  const failed = pulls.filter((it) => it.error).length;
  return [
    `${models.filter(isLoaded).length} of ${models.length} loaded`,
    waiting > 0 && ` · ${count(waiting, "request")} waiting`,
    pulling > 0 && ` · ${count(pulling, "pull")} running`,
    failed > 0 && [" · ", h("span.bad", {}, `${count(failed, "pull")} failed`)],
    broken > 0 && [" · ", h("span.bad", {}, `${broken} broken`)],
    down > 0 && [" · ", h("span.bad", {}, `${count(down, "peer")} down`)],
  ];
}

function sections(overview, query) {
  const { models, peers, selectors } = search(overview, query);
  const active = models.filter((it) => stateOf(it) !== "stopped" && !isBroken(it));
  const stopped = models.filter((it) => stateOf(it) === "stopped" && !isBroken(it));
  const place = (it) => it.place_in_line ?? models.length + 1;
  const inLine = active.filter((it) => stateOf(it) === "queued").sort((a, b) => place(a) - place(b));
  const rows = (items) => h("div.card.rows", {}, items.map((it) => row(it, overview)));
  const cards = (items) => h("div.cards", {}, items.map((it) => card(it, overview)));
  return [
    pools(overview),
    pins(overview),
    section("Loaded", active.filter((it) => !inLine.includes(it)), cards),
    section("Waiting", inLine, rows),
    section("Pulls", overview.pulls ?? [], (items) => h("div.card.rows", {}, items.map(pullRow))),
    section("Broken", models.filter(isBroken), rows),
    section("Peers", peers, (items) => h("div.cards", {}, items.map(peerCard))),
    section("Not loaded", stopped, (items) => stoppedTable(items, overview)),
    section("Selectors", selectors, selectorTable),
    !models.length && !peers.length && !selectors.length && empty(whyNone(query)),
    warnings(overview.warnings ?? []),
  ];
}

function section(title, items, draw) {
  return items.length > 0 && h("section", { ariaLabel: title, "data-key": title }, h("h2", {}, title), draw(items));
}

function whyNone(query) {
  if (query.trim()) return "No model matches.";
  if (!session.has_every_model) return "None of this key's models is here.";
  return isAdmin() ? "There is no model yet. Pull one, or add one to the config." : "There is no model yet.";
}

const warnings = (texts) => texts.length > 0 && h("details.warnings", {},
  h("summary", {}, `The config has ${count(texts.length, "warning")}`),
  h("ul", {}, texts.map((text) => h("li", {}, text))));
