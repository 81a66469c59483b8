// Keeps a double click, a double tap or a key that is pressed twice from doing a second thing.
// By the second press, the button may mean the opposite, or another may have moved into its place.

import { h } from "./dom.js";

const DOUBLE_WITHIN = 700;

export function guardPresses() {
  // A browser counts only quick clicks as double, so the spot itself is covered for a moment.
  const shield = h("div", { id: "shield", hidden: true, onmousedown: (event) => event.preventDefault() });
  shield.onclick = () => {}; // A phone would otherwise give the tap to the nearest button.
  document.body.append(shield);
  let lifting = null;
  let byKey = null; // This is the button that a key has just pressed.

  addEventListener("click", (event) => {
    const pressed = event.target.closest?.("button");
    if (!pressed) return;
    if (event.detail > 1) return swallow(event);
    byKey = event.detail ? null : pressed;
    shield.hidden = !event.detail;
    Object.assign(shield.style, { left: `${event.clientX}px`, top: `${event.clientY}px` });
    clearTimeout(lifting);
    lifting = setTimeout(() => ([shield.hidden, byKey] = [true, null]), DOUBLE_WITHIN);
  }, { capture: true });

  addEventListener("keydown", (event) => {
    if (event.key === "Tab") byKey = null;
    if (!["Enter", " "].includes(event.key) || !event.target.closest?.("button")) return;
    // A button that has gone may have handed the focus to the one that took its place.
    const isASecond = byKey && (byKey === event.target || !byKey.checkVisibility());
    if (event.repeat || isASecond) swallow(event);
  }, { capture: true });
}

function swallow(event) {
  event.preventDefault();
  event.stopPropagation();
}
