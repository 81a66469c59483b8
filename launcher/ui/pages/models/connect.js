// Shows the settings that point a client at this launcher.

import { filter, link, setFilters } from "../../address.js";
import { base, get, keepFresh } from "../../api.js";
import { copyButton } from "../../clipboard.js";
import { empty, fill, h, labelled, setOptions } from "../../dom.js";
import { session } from "../../session.js";

export default function connect(signal) {
  const choose = (key) => ({ target }) => (setFilters({ [key]: target.value }), refresh());
  const [client, model] = ["client", "model"].map((key) => h("select", { onchange: choose(key) }));
  const content = h("div.stack");
  let shown = ""; // Drawing the same again would lose a selection, and a button's confirmation.
  const ask = (chosen) => get(`api/clients?${new URLSearchParams({ url: base.href, ...chosen })}`, signal);

  const refresh = keepFresh(async () => {
    const asked = location.hash;
    let problem = null;
    const settings = await ask({ client: filter("client"), model: filter("model") }).catch((error) => {
      // The address may name a model that has gone, or one that cannot chat.
      if (![400, 404].includes(error.status)) throw error;
      problem = h("p.bad", {}, `${error.message}.`);
      return ask({ client: error.status === 404 ? filter("client") : "" });
    });
    if (asked !== location.hash) return;
    setOptions(client, settings.clients.map((it) => [it]), settings.client);
    setOptions(model, settings.models.map((it) => [it]), settings.model);
    const latest = JSON.stringify([settings, problem?.textContent]);
    if (latest === shown) return;
    shown = latest;
    fill(content, problem, settings.model ? steps(settings) : empty("There is no chat model to connect to."));
  }, signal, { on: ["uiConfig", "profileChanged"] });

  return h("div.models", {},
    h("div.bar", {}, h("h1", {}, "Connect a client"), h("a", { href: link("models") }, "Back to models")),
    h("div.bar", {}, labelled("Client", client), labelled("Model", model)),
    content);
}

function steps({ warning, launch, files, script }) {
  const withKey = session.needs_key ? "LLAMA_LAUNCHER_API_KEY=YOUR_API_KEY " : "";
  return [
    warning && h("p.pinned", {}, `${warning}.`),
    session.needs_key && h("p.faint", {}, "Replace YOUR_API_KEY with a key. This page never shows one."),
    launch && [snippet("Start it without changing its files", withKey + launch), h("h2", {}, "Or set it up for good")],
    Object.entries(files).map(([path, text]) => snippet(`Put this in ${path}`, text)),
    snippet("Run", script),
  ];
}

function snippet(title, text) {
  return h("section.card", { ariaLabel: title },
    h("div.bar", {}, h("h3", {}, title), copyButton(() => text)),
    h("pre", { tabIndex: 0 }, text));
}
