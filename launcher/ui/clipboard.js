import { button } from "./dom.js";

const CONFIRMATION_MS = 1500;

// `text` is a function, so that a long text is made only when it is wanted.
export function copyButton(text, label = "Copy") {
  return button(label, async ({ currentTarget: pressed }) => {
    pressed.textContent = (await copy(text())) ? "Copied" : "The browser refused";
    setTimeout(() => (pressed.textContent = label), CONFIRMATION_MS);
  });
}

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // A page on plain HTTP has no clipboard API, but it may still answer a copy command.
    const answer = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", answer);
    const isCopied = document.execCommand("copy");
    document.removeEventListener("copy", answer);
    return isCopied;
  }
}
