// Shows one model in full, and changes or removes it if it is the library's.

import { filter, link } from "../../address.js";
import { keepFresh } from "../../api.js";
import { empty, fill, h, redraw, size } from "../../dom.js";
import { card } from "./cards.js";
import { removal, settingsForm } from "./changing.js";
import { watchOverview } from "./overview.js";
import { whyNotOwner } from "./pulls.js";
import { factList, sentence } from "./words.js";

const ORIGINS = { config: "Your config", pulled: "A pull", found: "A folder", edited: "A folder, with changes" };
const FITS = { yes: "Yes", partly: "Partly; some layers run on the CPU", no: "No" };

export default function oneModel(signal) {
  const id = filter("name");
  const route = `api/library/${encodeURIComponent(id)}`;
  const [state, about, changes] = [h("div"), h("div"), h("div.stack")];
  const form = settingsForm(route);
  const remover = removal(route);
  let refusal; // This says why the library cannot be changed from here, once that is known.
  let shownSettings = null;

  const draw = watchOverview(signal, (overview) => {
    const listed = overview.models.find((it) => it.id === id);
    const model = overview.in_full;
    redraw(state, listed ? card(listed, overview) : empty("There is no such model."));
    redraw(about, model && details(model, listed));
    if (!model || refusal === undefined) return fill(changes);
    const inConfig = `This model is in your config, at ${model.defined_in}. Change or remove it there, and reload.`;
    const whyFixed = model.origin === "config" ? inConfig : refusal && `You may not change it: ${refusal}`;
    if (whyFixed) return redraw(changes, h("p.card.faint", {}, sentence(whyFixed)));
    // Drawing the form when nothing has changed would disturb its menu.
    const settings = JSON.stringify([model.settings, overview.backends]);
    if (settings !== shownSettings) form.show(model, overview.backends);
    shownSettings = settings;
    remover.show(model);
    if (!form.element.isConnected) fill(changes, form.element, remover.element);
  }, { model: id });

  keepFresh(async () => {
    refusal = await whyNotOwner(signal);
    draw();
  }, signal);

  return h("div.models", {},
    h("div.bar", {},
      h("h1", {}, id || "Model"),
      h("a", { href: link("models/connect", { model: id }) }, "Connect a client"),
      h("a", { href: link("models") }, "Back to models")),
    h("div.halves", {}, h("div.stack", {}, state, changes), about));
}

function details(model, { groups, selectors }) {
  const parameters = model.parameters.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });
  const weights = [model.architecture, model.parameters && `${parameters} parameters`, model.quantisation];
  return h("section.card", {},
    h("h2", {}, "About it"),
    factList([
      ["Comes from", ORIGINS[model.origin]],
      ["Hugging Face", model.hf],
      ["File", model.path],
      ["Kind", [model.kind, model.vision && "sees images"].filter(Boolean).join(", ")],
      ["Weights", weights.filter(Boolean).join(", ")],
      ["On disk", model.disk_bytes && size(model.disk_bytes)],
      ["Needs", model.memory_bytes && `about ${size(model.memory_bytes)}`],
      ["Fits", FITS[model.fits]],
      ["Trained for", model.trained_context && `${model.trained_context.toLocaleString()} tokens`],
      ["Groups", groups.join(", ")],
      ["Selectors", selectors.join(", ")],
    ]),
    h("h2", {}, "Its command"),
    h("pre", { tabIndex: 0 }, model.command));
}
