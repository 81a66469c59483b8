// Changes the settings of a model of the library, and removes it.

import { link } from "../../address.js";
import { call } from "../../api.js";
import { button, fill, h, setOptions, size } from "../../dom.js";

const NOT_OURS = "The launcher did not download this model. To remove it, delete its file.";

export function settingsForm(route) {
  const plain = { autocapitalize: "none", spellcheck: false };
  const fields = {
    context: h("input", { placeholder: "auto, or tokens such as 64k", ...plain }),
    flags: h("input", { placeholder: "-ctk q8_0 -ctv q8_0", ...plain }),
    backend: h("select"),
  };
  const [outcome, save] = [h("p", { ariaLive: "polite" }), h("button.primary", {}, "Save")];
  const say = (text, className = "faint") => Object.assign(outcome, { textContent: text, className });
  let saved = { context: "", flags: "", backend: "" };
  // Only these are sent, so that flags whose secrets are masked are not written back.
  const edited = () => Object.keys(fields).filter((key) => fields[key].value !== saved[key]);

  // A field that is being edited is left as it is.
  function show({ settings }, backends, kept = edited()) {
    saved = { context: String(settings.context), flags: settings.flags, backend: settings.backend };
    const names = new Set([...backends, saved.backend].filter(Boolean));
    setOptions(fields.backend, [["", "The config's default"], ...[...names].map((it) => [it])]);
    for (const key in fields) if (!kept.includes(key)) fields[key].value = saved[key];
  }

  async function onsubmit(event) {
    event.preventDefault();
    const body = Object.fromEntries(edited().map((key) => [key, fields[key].value.trim()]));
    if (!edited().length) return say("Nothing has been changed.");
    save.disabled = true;
    say("Checking…");
    try {
      const model = await (await call(route, { method: "PATCH", body })).json();
      show(model, [...fields.backend.options].map(({ value }) => value), []);
      say("Saved. A loaded model takes this once its requests have ended.");
    } catch (error) {
      say(error.message, "bad");
    }
    save.disabled = false;
  }

  const element = h("form.card.stack", { onsubmit, oninput: () => say("") },
    h("h2", {}, "Settings"),
    h("label.field", {}, "Context", fields.context),
    h("label.field", {}, "Flags for llama-server", fields.flags),
    h("label.field", {}, "Backend", fields.backend),
    save,
    outcome);
  return { element, show };
}

export function removal(route) {
  const element = h("section.card.stack", { ariaLabel: "Removal" });
  const ask = async (path) => (await call(path, { method: "DELETE" })).json();
  let origin = null;
  const verb = () => (origin === "edited" ? "Restore its defaults" : "Remove");

  function show(model) {
    if (model.origin === origin) return;
    origin = model.origin;
    offer();
  }

  function offer(error) {
    if (origin === "found") return fill(element, h("p.faint", {}, NOT_OURS));
    const plan = () => ask(`${route}?dry_run`).then(confirm, offer);
    fill(element, button(`${verb()}…`, plan), error && h("p.bad", {}, error.message));
  }

  function confirm(plan) {
    const named = ({ path, bytes }) => `${path.split("/").at(-1)} (${size(bytes)})`;
    const fates = plan.files.map((it) => (it.kept ? `Keeps ${named(it)}: ${it.kept}` : `Deletes ${named(it)}`));
    if (plan.prompt_cache_bytes) fates.push(`Deletes its saved prompts (${size(plan.prompt_cache_bytes)})`);
    const keep = button("Keep it", () => offer());
    fill(element,
      h("p", {}, h("strong", {}, plan.freed_bytes ? `This frees ${size(plan.freed_bytes)}.` : "This frees no space.")),
      h("ul", {}, fates.map((fate) => h("li", {}, fate))),
      h("div.bar", {}, keep, button(`${verb()} now`, remove, { className: "bad" })));
    keep.focus();
  }

  async function remove() {
    const address = location.hash;
    fill(element, h("p.faint", {}, "Its files go once its last answer is out."));
    try {
      const { is_still_found: isStillHere } = await ask(route);
      if (!isStillHere && location.hash === address) location.replace(link("models"));
    } catch (error) {
      offer(error);
    }
  }

  return { element, show };
}
