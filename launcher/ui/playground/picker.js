// The menu of models for one mode. Once it shows a model, only the user changes that.

import { h, labelled, redraw } from "../dom.js";
import { setText } from "./widgets.js";

const isLoaded = (model) => model.status?.value === "loaded";

export class Picker {
  value = "";
  warning = h("p.bad", { role: "alert" });
  #select = h("select", { onchange: () => this.#pick(this.#select.value) });
  element = labelled("Model", this.#select);
  #models = null;

  constructor(onPick) {
    this.onPick = onPick;
  }

  get model() {
    return this.#models?.find(({ id }) => id === this.value);
  }

  // Says why nothing can be sent. The launcher would hand an unknown name to its default model.
  get #obstacle() {
    if (!this.#models) return "The list of models has not arrived yet.";
    if (!this.value) return "No model can do this.";
    return this.model ? "" : `${this.value} is no longer offered here. Choose another model.`;
  }

  // Tells whether a request may go to the model, and otherwise shows why not.
  confirm() {
    setText(this.warning, this.#obstacle);
    return !this.#obstacle;
  }

  offer(models) {
    this.#models = models;
    this.show(this.value);
  }

  // With no name, it prefers a loaded model, which any other might evict.
  show(name) {
    const models = this.#models ?? [];
    const first = models.find(isLoaded) ?? models.find(({ meta }) => meta?.default) ?? models[0];
    if (!name && first) return this.#pick(first.id);
    this.value = name;
    const option = ({ id }) => h("option", { value: id, "data-key": id }, id);
    const group = (label, members) => members.length > 0 && h("optgroup", { label, "data-key": label }, members.map(option));
    const absent = !this.#models ? name || "…" : name ? `${name} (not available)` : "None is configured";
    redraw(this.#select,
      !this.model && h("option", { value: name }, absent),
      group("Loaded", models.filter(isLoaded)),
      group("Not loaded", models.filter((it) => !isLoaded(it))));
    this.#select.value = name;
    setText(this.warning, this.#models && name && this.#obstacle);
  }

  #pick(name) {
    this.show(name);
    this.onPick(name);
  }
}
