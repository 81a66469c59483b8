// The box in which a message is written, with its images.

import { button, h, redraw } from "../dom.js";
import { jumpButton } from "./follow.js";
import { dataUrl, setText, thumbnails } from "./widgets.js";

export class Composer {
  images = [];
  #reading = Promise.resolve();
  #input = h("textarea", { rows: 2, ariaLabel: "Message" });
  #files = h("input", { type: "file", accept: "image/*", multiple: true });
  #pictures = h("div");
  #problem = h("p.bad", { role: "alert" });

  // `send` gets the text and the images, and returns whether it took them.
  constructor({ send, stop, above, beside }) {
    const submit = async () => {
      await this.#reading;
      if (!send(this.#input.value, this.images)) return;
      this.#input.value = "";
      this.#setImages([]);
    };
    // Stop is a button of its own, so that no second click or tap on Send can reach it.
    this.sender = button("Send", submit, { className: "primary" });
    this.stopper = button("Stop", stop);
    this.#input.onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      submit();
    };
    this.#input.onpaste = ({ clipboardData }) => {
      // A spreadsheet offers its cells as a picture too, but the text is what was meant.
      if (!clipboardData.types.includes("text/plain")) this.#attach([...clipboardData.files]);
    };
    this.#files.onchange = () => {
      this.#attach([...this.#files.files]);
      this.#files.value = "";
    };
    this.element = h("div.composer", {}, jumpButton, above, this.#problem, this.#pictures, this.#input,
      h("div.bar", {}, beside, h("label.attach", {}, "Attach images", this.#files), this.stopper, this.sender));
  }

  show({ isBusy, placeholder }) {
    this.#input.placeholder = placeholder;
    this.sender.disabled = isBusy;
    this.stopper.disabled = !isBusy;
  }

  say(problem) {
    setText(this.#problem, problem);
  }

  #attach(files) {
    this.say("");
    this.#reading = this.#reading.then(async () => {
      const urls = await Promise.all(files.map(dataUrl));
      this.#setImages([...this.images, ...urls]);
    }).catch((error) => this.say(error.message));
  }

  #setImages(images) {
    this.images = images;
    redraw(this.#pictures, thumbnails(images, (at) => this.#setImages(this.images.toSpliced(at, 1))));
  }
}
