// Shows the page that the address names. A page's work ends with the signal that it is given.

import { place } from "./address.js";
import { notify, stayConnected } from "./api.js";
import { fill } from "./dom.js";
import activity from "./pages/activity.js";
import inspector from "./pages/inspector.js";
import logs from "./pages/logs.js";
import models from "./pages/models.js";
import playground from "./pages/playground.js";
import timeline from "./pages/timeline.js";

const pages = new Map(Object.entries({ models, activity, timeline, logs, playground }));
const main = document.querySelector("main");
let leaving = new AbortController();

function show() {
  const { page: asked, id } = place();
  const name = pages.has(asked) ? asked : "models";
  leaving.abort();
  leaving = new AbortController();
  notify("");
  fill(main, name === "activity" && id ? inspector(leaving.signal, Number(id)) : pages.get(name)(leaving.signal));
  document.title = `${main.querySelector("h1").textContent} · llama-launcher`;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
  }
}

const root = document.documentElement;
if (localStorage.theme) root.dataset.theme = localStorage.theme;
document.getElementById("theme").onclick = () => {
  const current = root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  root.dataset.theme = localStorage.theme = current === "dark" ? "light" : "dark";
};
addEventListener("hashchange", () => {
  show();
  main.focus({ preventScroll: true });
});
show();
stayConnected();
