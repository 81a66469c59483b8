// Small parts that several of the playground's modes use.

import { button, h } from "../dom.js";

// With `remove`, each image has a button that passes its index to that.
export function thumbnails(urls = [], remove = null) {
  return urls.length > 0 && h("div.thumbnails", {}, urls.map((src, at) => h("span", {},
    h("img", { src, alt: "An attached image" }),
    remove && button("×", () => remove(at), { ariaLabel: `Remove attachment ${at + 1}` }))));
}

export function dataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });
}

// Setting the same text again would make a screen reader repeat an alert.
export function setText(element, text) {
  if (element.textContent !== (text || "")) element.textContent = text || "";
}
