// Shows a conversation's turns. Each keeps its element, so that a stream redraws only its own.

import { empty, fill, h, redraw } from "../dom.js";
import { callAnsweredBy } from "./conversation.js";
import { editor, turnContents } from "./turn.js";

export class Transcript {
  element = h("div.stack.transcript", { ariaLive: "polite" });
  raw = new Set();
  #cards = new Map();
  #drawn = new WeakMap();
  #editing = new Set();
  #nothing = empty("Send a message. The model loads if it has to.");

  constructor({ save, retry, remove }) {
    Object.assign(this, { save, retry, remove });
  }

  show(conversation) {
    this.conversation = conversation;
    const { turns } = conversation;
    const card = ({ id, role }) => this.#cards.get(id) ?? h(`div.card.turn.${role}`);
    this.#cards = new Map(turns.map((turn) => [turn.id, card(turn)]));
    this.#editing = new Set([...this.#editing].filter((id) => this.#cards.has(id)));
    const wanted = turns.length ? [...this.#cards.values()] : [this.#nothing];
    for (const child of [...this.element.children]) if (!wanted.includes(child)) child.remove();
    wanted.forEach((child, at) => {
      if (this.element.children[at] !== child) this.element.insertBefore(child, this.element.children[at] ?? null);
    });
    for (const turn of turns) this.draw(turn);
  }

  draw(turn) {
    const card = this.#cards.get(turn.id);
    if (!card || this.#editing.has(turn.id)) return;
    const { asking, turns } = this.conversation;
    // Drawing reads Markdown and decodes images, so a turn that looks the same is left alone.
    const call = turn.answers && callAnsweredBy(turn, turns);
    const isLive = asking?.reply === turn;
    const looks = JSON.stringify([{ ...turn, images: turn.images?.length }, call, isLive, this.raw.has(turn.id)]);
    if (looks !== this.#drawn.get(card)) redraw(card, turnContents(turn, this));
    this.#drawn.set(card, looks);
    card.ariaBusy = isLive;
    for (const it of card.querySelectorAll(".changes")) it.disabled = Boolean(asking);
  }

  toggleRaw(turn) {
    if (!this.raw.delete(turn.id)) this.raw.add(turn.id);
    this.draw(turn);
  }

  edit = (turn) => {
    const card = this.#cards.get(turn.id);
    this.#editing.add(turn.id);
    this.#drawn.delete(card);
    fill(card, card.firstChild, editor(turn, (changed, asksAgain) => {
      this.#editing.delete(turn.id);
      fill(card);
      if (changed) this.save(changed, asksAgain);
      else this.show(this.conversation);
    }));
    card.querySelector("textarea").focus();
  };
}
