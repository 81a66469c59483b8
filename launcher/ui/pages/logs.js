import { call, keepFresh, live, pause, texts } from "../api.js";
import { h, labelled, setOptions } from "../dom.js";

const KEPT = 300_000; // characters

export default function logs(signal) {
  const pane = h("pre.card.log", { tabIndex: 0, role: "log", ariaLive: "off", ariaLabel: "Log" });
  const source = h("select", { onchange: follow });
  const filter = h("input", { type: "search", oninput: () => draw() });
  let text = "";
  let following = new AbortController();

  keepFresh(() => {
    const own = live.models.filter(({ peerID }) => !peerID).map(({ id }) => [id]);
    setOptions(source, [["proxy", "The launcher"], ["upstream", "Every model"], ...own]);
  }, signal, { on: ["modelStatus"] });

  const draw = keepFresh(() => {
    const isAtTheEnd = pane.scrollTop + pane.clientHeight >= pane.scrollHeight - 20;
    const wanted = filter.value.toLowerCase();
    const lines = text.split("\n").filter((line) => line && line.toLowerCase().includes(wanted));
    pane.textContent = lines.join("\n") || (wanted ? "No line matches." : "Nothing has been logged yet.");
    if (isAtTheEnd) pane.scrollTop = pane.scrollHeight;
  }, signal, { gap: 150 });

  async function follow() {
    following.abort();
    following = new AbortController();
    const either = AbortSignal.any([signal, following.signal]);
    for (; !either.aborted; await pause()) {
      try {
        const response = await call(`logs/stream/${encodeURIComponent(source.value)}`, { signal: either });
        text = "";
        draw();
        for await (const piece of texts(response)) {
          text = (text + piece).slice(-KEPT);
          draw();
        }
      } catch (error) {
        if (error.status === 403) return; // the notice says why, as it does for a lost connection
      }
    }
  }

  follow();
  return [h("div.bar", {}, h("h1", {}, "Logs"), labelled("Source", source), labelled("Filter", filter)), pane];
}
