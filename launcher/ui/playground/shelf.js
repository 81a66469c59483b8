// The list of conversations, and the ones among them that this tab has opened.

import { link } from "../address.js";
import { button, h, redraw } from "../dom.js";
import { Conversation } from "./conversation.js";
import * as store from "./store.js";

const titleOf = ({ title }) => title || "Untitled";

export class Shelf {
  problem = "";
  #opened = new Map();
  #stored = [];
  #current = null;
  #list = h("ul");
  #summary = h("summary");

  // `onChange` follows another tab's change, `onSaved` each try to save, and `onRemove` a deletion.
  constructor({ onNew, onChange, onSaved, onRemove }) {
    Object.assign(this, { onSaved, onRemove });
    this.element = h("aside.shelf", {},
      h("details", { open: matchMedia("(min-width: 56rem)").matches }, this.#summary, this.#list),
      button("New chat", onNew));
    store.onChangeElsewhere(async ({ id, isRemoved }) => {
      if (isRemoved) this.#forget(id);
      else if (id === this.#current) await this.open(id).then(() => onChange(id));
      this.#refresh();
    });
    // What could not be saved exists only in this tab.
    addEventListener("beforeunload", (event) => {
      if ([...this.#opened.values()].some(({ saveError }) => saveError)) event.preventDefault();
    });
  }

  async latestId() {
    await this.#refresh();
    return this.#stored[0]?.id;
  }

  async open(id) {
    if (!this.#opened.has(id)) this.#opened.set(id, new Conversation(id, () => this.#refresh()));
    const conversation = this.#opened.get(id);
    await this.#trying(() => conversation.load());
    return conversation;
  }

  mark(conversation) {
    this.#current = conversation.id;
    this.#refresh();
  }

  async #refresh() {
    this.problem = "";
    await this.#trying(async () => (this.#stored = await store.list()));
    const unsaved = [...this.#opened.values()].filter(({ saveError }) => saveError);
    const all = [
      ...unsaved.map(({ id, details }) => ({ ...details, id })),
      ...this.#stored.filter(({ id }) => !unsaved.some((it) => it.id === id)),
    ];
    this.#summary.textContent = `Chats (${all.length})`;
    redraw(this.#list, all.map((it) => h("li", { "data-key": it.id },
      h("a", {
        href: link("playground", { chat: it.id }),
        title: titleOf(it),
        ariaCurrent: it.id === this.#current ? "true" : null,
      }, titleOf(it)),
      button("×", () => this.#remove(it), { ariaLabel: `Delete the conversation ${titleOf(it)}`, title: "Delete" }))));
    this.onSaved();
  }

  async #remove(details) {
    if (!confirm(`Delete “${titleOf(details)}”? This cannot be undone.`)) return;
    await this.#forget(details.id);
    const failure = await store.remove(details.id).catch((error) => error);
    await this.#refresh();
    if (failure) this.problem = `The conversation could not be deleted: ${failure.message}`;
    // The room that this has freed may be what another conversation was waiting for.
    for (const conversation of this.#opened.values()) conversation.save();
    this.onSaved();
  }

  #forget(id) {
    const settled = this.#opened.get(id)?.abandon();
    this.#opened.delete(id);
    this.onRemove(id);
    return settled;
  }

  async #trying(work) {
    try {
      await work();
    } catch (error) {
      this.problem = `The browser's stored conversations cannot be read: ${error.message}`;
    }
  }
}
