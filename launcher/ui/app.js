// Shows the page that the address names. A page's work ends with the signal that it is given.

import { place } from "./address.js";
import { notify, stayConnected, whenever } from "./api.js";
import { button, fill, h, redraw } from "./dom.js";
import activity from "./pages/activity.js";
import inspector from "./pages/inspector.js";
import logs from "./pages/logs.js";
import models from "./pages/models.js";
import playground from "./pages/playground.js";
import { askForKey, signInPage, withheldPage } from "./pages/sign-in.js";
import timeline from "./pages/timeline.js";
import { guardPresses } from "./presses.js";
import { isAdmin, isSignedOut, session, signOut, watchSession } from "./session.js";

const pages = new Map(Object.entries({ models, activity, timeline, logs, playground }));
const FOR_ADMINS = {
  activity: ["Activity", "the requests that were made"],
  timeline: ["Timeline", "when models were loaded and who waited"],
  logs: ["Logs", "the logs"],
};
const main = document.querySelector("main");
let leaving = new AbortController();
let connection = new AbortController();
let shownTo = null; // The page was drawn for a caller with this key and these rights.

function show() {
  const { page: asked, id } = place();
  const isSigningIn = isSignedOut() || (asked === "sign-in" && session.needs_key);
  const name = pages.has(asked) ? asked : "models";
  leaving.abort();
  leaving = new AbortController();
  notify("");
  fill(main, isSigningIn ? signInPage() : page(name, id, leaving.signal));
  document.title = `${main.querySelector("h1").textContent} · llama-launcher`;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = !isSigningIn && link.hash === `#/${name}` ? "page" : null;
  }
}

function page(name, id, signal) {
  if (session.refusal) return withheldPage("No access", "this launcher");
  if (name in FOR_ADMINS && !isAdmin()) return withheldPage(...FOR_ADMINS[name]);
  return name === "activity" && id ? inspector(signal, id) : pages.get(name)(signal);
}

function followSession() {
  showRefusedReload(session.reload_failure);
  const caller = JSON.stringify([session.needs_key, session.key, session.why_not_admin]);
  if (caller === shownTo) return;
  shownTo = caller;
  document.body.classList.toggle("limited", !isAdmin());
  document.body.classList.toggle("signed-out", isSignedOut());
  showAccount(session.key);
  connection.abort();
  connection = new AbortController();
  if (isAdmin()) stayConnected(connection.signal);
  show();
}

function showAccount(key) {
  const name = key?.name || "unnamed key";
  // No page can make a browser forget its password.
  const leave = key?.is_password ? button("Change key", askForKey) : button("Sign out", signOut);
  const inUse = h("span.clipped", { title: `The key in use: ${name}` }, name);
  fill(document.getElementById("account"), key && [inUse, leave]);
}

function showRefusedReload(failure) {
  const banner = document.getElementById("refused");
  banner.hidden = !failure;
  const heading = h("strong.bad", {}, "The last reload was refused, so the old config stays.");
  redraw(banner, failure && [heading, h("pre", {}, failure)]);
}

const root = document.documentElement;
if (localStorage.theme) root.dataset.theme = localStorage.theme;
document.getElementById("theme").onclick = () => {
  const current = root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  root.dataset.theme = localStorage.theme = current === "dark" ? "light" : "dark";
};
addEventListener("hashchange", () => {
  if (!session) return;
  show();
  main.focus({ preventScroll: true });
});
whenever("session", followSession);
let configs = 0;
whenever("uiConfig", () => configs++ && notify("")); // A button failed under an earlier config.
guardPresses();
watchSession();
