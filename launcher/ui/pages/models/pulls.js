// Pulls a model. The launcher runs the download, so it goes on when this page is closed.

import { act, announce, call, get } from "../../api.js";
import { button, h, size } from "../../dom.js";
import { pageOf, sentence } from "./words.js";

// Returns why the library cannot be changed from here, or nothing if it can.
export const whyNotOwner = async (signal) => (await get("api/session?owner", signal)).why_not_owner;

export function pullForm(signal) {
  const plain = { autocapitalize: "none", spellcheck: false, autocomplete: "off" };
  const source = h("input", { required: true, placeholder: "ggml-org/gpt-oss-20b-GGUF", ...plain });
  const name = h("input", { placeholder: "Optional", ...plain });
  const token = h("input", { type: "password", placeholder: "If it is gated", autocomplete: "off" });
  const problem = h("p.bad", { role: "alert" });
  const fields = h("fieldset.fields", {},
    h("label.field.wide", {}, "On Hugging Face, as USER/REPO[:QUANT] or a URL", source),
    h("label.field", {}, "Name", name),
    h("label.field", {}, "Token", token),
    h("button.primary", {}, "Pull"));
  const element = h("form.card.pull", { hidden: true, onsubmit, oninput: () => problem.replaceChildren() },
    fields, problem);
  const opener = button("Pull a model", () => setOpen(element.hidden), { ariaExpanded: "false" });

  async function setOpen(isOpen) {
    element.hidden = !isOpen;
    opener.ariaExpanded = String(isOpen);
    if (!isOpen) return;
    source.focus();
    const refusal = await whyNotOwner(signal).catch(() => null);
    fields.disabled = Boolean(refusal);
    if (refusal) problem.textContent = sentence(refusal);
  }

  async function onsubmit(event) {
    event.preventDefault();
    try {
      const body = { model: source.value.trim(), name: name.value.trim(), token: token.value.trim() };
      await call("api/pulls", { body });
      // What was typed stays, since a pull may fail for one wrong letter.
      token.value = problem.textContent = "";
      setOpen(false);
      announce("acted");
    } catch (error) {
      problem.textContent = sentence(error.message);
    }
  }

  return { element, opener };
}

export function pullRow(pull) {
  const { id, source, hf, reason, total, completed, model, error } = pull;
  const [look, state] = error ? ["broken", "failed"] : model ? ["ready", "pulled"] : ["starting", "pulling"];
  const verb = state === "pulling" ? "Stop" : "Dismiss";
  const drop = () => act(`api/pulls/${id}`, { method: "DELETE" }).then(() => announce("acted"));
  return h("article", { ariaLabel: `Pull of ${source}`, "data-key": id },
    h("div.bar", {}, h("h3", {}, hf || source), h(`span.badge.${look}`, {}, state), button(verb, drop)),
    error && h("p.bad", {}, error),
    model && h("p", {}, "It is served as ", h("a", { href: pageOf(model) }, model), "."),
    state === "pulling" && [
      h("progress", { ariaLabel: "Pull progress", ...(total && { max: total, value: completed }) }),
      h("div.faint", {}, total ? `${size(completed)} of ${size(total)}` : "Asking the hub for its files"),
    ],
    !error && reason && h("p.faint", {}, sentence(reason)));
}
