import { follow, keepFresh, live, texts } from "../api.js";
import { h, labelled, setOptions } from "../dom.js";

const KEPT = 300_000; // This counts characters.

export default function logs(signal) {
  const pane = h("pre.card.log", { tabIndex: 0, role: "log", ariaLive: "off", ariaLabel: "Log" });
  const source = h("select", { onchange: listen });
  const filter = h("input", { type: "search", oninput: () => draw() });
  let text = "";
  let isHeld = false; // The text is held still while some of it is selected.
  let following = null;
  signal.addEventListener("abort", () => following.abort());

  keepFresh(() => {
    const own = live.models.filter(({ peerID }) => !peerID).map(({ id }) => [id]);
    const chosen = source.value;
    setOptions(source, [["proxy", "The launcher"], ["upstream", "Every model"], ...own]);
    if (chosen && source.value !== chosen) listen(); // A reload has dropped that model.
  }, signal, { on: ["modelStatus"] });

  const draw = keepFresh(() => {
    isHeld = !getSelection().isCollapsed && pane.contains(getSelection().anchorNode);
    if (isHeld) return;
    const isAtTheEnd = pane.scrollTop + pane.clientHeight >= pane.scrollHeight - 20;
    const wanted = filter.value.toLowerCase();
    const lines = text.split("\n").filter((line) => line && line.toLowerCase().includes(wanted));
    pane.textContent = lines.join("\n") || (wanted ? "No line matches." : "Nothing has been logged yet.");
    if (isAtTheEnd) pane.scrollTop = pane.scrollHeight;
  }, signal, { gap: 150 });

  function listen() {
    following?.abort();
    following = new AbortController();
    follow(`logs/stream/${encodeURIComponent(source.value)}`, async (response) => {
      text = "";
      draw();
      for await (const piece of texts(response)) {
        text = (text + piece).slice(-KEPT);
        draw();
      }
    }, following.signal);
  }

  document.addEventListener("selectionchange", () => isHeld && draw(), { signal });
  listen();
  return [h("div.bar", {}, h("h1", {}, "Logs"), labelled("Source", source), labelled("Filter", filter)), pane];
}
