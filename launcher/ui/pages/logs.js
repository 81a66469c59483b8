import { filter, setFilters } from "../address.js";
import { call, follow, keepFresh, live, pause, texts } from "../api.js";
import { button, h, labelled, setOptions } from "../dom.js";

const KEPT = 1_000_000; // This counts characters.

export default function logs(signal) {
  const pane = h("pre.card.log", { tabIndex: 0, role: "log", ariaLive: "off", ariaLabel: "Log" });
  const change = (wanted) => (setFilters(wanted), listen());
  const source = h("select", { onchange: () => change({ source: source.value }) });
  const search = h("input", { type: "search", value: filter("filter"), oninput: () => (setFilters({ filter: search.value }), drawAnyway()) });
  const [range, toLive] = [h("span.faint"), button("Follow the live log", () => change({ start: "", end: "" }))];
  const chosen = () => filter("source") || "proxy";
  let text = "";
  let otherwise = ""; // This is shown while there is no text.
  let isHeld = false; // The text is held still while some of it is selected.
  let following = null;
  signal.addEventListener("abort", () => following.abort());

  keepFresh(() => {
    const own = live.models.filter(({ peerID }) => !peerID).map(({ id }) => [id, id]);
    const sources = new Map([["proxy", "The launcher"], ["upstream", "Every model"], ...own]);
    if (!sources.has(chosen())) sources.set(chosen(), chosen()); // A log outlasts its model.
    setOptions(source, [...sources], chosen());
  }, signal, { on: ["modelStatus"] });

  function drawAnyway() {
    const isAtTheEnd = pane.scrollTop + pane.clientHeight >= pane.scrollHeight - 20;
    const wanted = search.value.trim().toLowerCase();
    const lines = text.split("\n").filter((line) => line && line.toLowerCase().includes(wanted));
    pane.textContent = lines.join("\n") || (text ? "No line matches." : otherwise);
    if (isAtTheEnd) pane.scrollTop = pane.scrollHeight;
  }

  const draw = keepFresh(() => {
    isHeld = !getSelection().isCollapsed && pane.contains(getSelection().anchorNode);
    if (!isHeld) drawAnyway();
  }, signal, { gap: 150 });

  async function listen() {
    following?.abort();
    const { signal: until } = (following = new AbortController());
    const [name, start, end] = [encodeURIComponent(chosen()), filter("start"), filter("end")];
    const isOfThePast = Boolean(start || end);
    range.hidden = toLive.hidden = !isOfThePast;
    range.textContent = [start, end].map((it) => (it ? new Date(it).toLocaleString() : "…")).join(" to ");
    [text, otherwise] = ["", "Loading…"];
    drawAnyway();
    async function read(response) {
      [text, otherwise] = ["", isOfThePast ? "Nothing is kept from this time." : "Nothing has been logged yet."];
      for await (const piece of texts(response)) {
        text = (text + piece).slice(-KEPT);
        draw();
      }
      draw();
    }
    try {
      // Asking once first tells a log that does not exist from a stream that has broken.
      await read(await call(`logs/history/${name}?${new URLSearchParams({ start, end })}`, { signal: until }));
    } catch (error) {
      if (until.aborted) return;
      otherwise = error.message;
      drawAnyway();
      if (error.status >= 400 && error.status < 500) return;
      if (isOfThePast) return pause().then(() => until.aborted || listen());
    }
    if (!isOfThePast) follow(`logs/stream/${name}`, read, until);
  }

  document.addEventListener("selectionchange", () => isHeld && draw(), { signal });
  listen();
  return [h("div.bar", {}, h("h1", {}, "Logs"), range, toLive, labelled("Source", source), labelled("Filter", search)), pane];
}
