// The pages for a visitor who has no key, or whose key may not see what the address names.

import { button, h } from "../dom.js";
import { session, signIn } from "../session.js";

export const askForKey = () => (location.hash = "#/sign-in");

export function signInPage() {
  const key = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const problem = h("p.bad", { role: "alert", hidden: true });
  const say = (text) => Object.assign(problem, { textContent: text, hidden: !text });
  const submit = h("button.primary", {}, "Sign in");
  if (session.refusal) say("The key that was in use is no longer accepted.");

  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    try {
      await signIn(key.value.trim());
      if (location.hash === "#/sign-in") location.hash = "#/models";
    } catch (error) {
      say(error.status === 401 ? "That is not one of this launcher's keys." : error.message);
      key.select();
    }
    submit.disabled = false;
  }

  queueMicrotask(() => key.focus());
  return h("form.card.narrow.stack", { onsubmit, oninput: () => say("") },
    h("h1", {}, "Sign in"),
    h("p.faint", {}, "Give one of the keys in this launcher's apiKeys or apiKeysFile."),
    session.key?.is_password && h("p.faint", {},
      "Your browser sends a key as a password until you close it. A key that you give here is used instead."),
    h("label.field", {}, "API key", key),
    problem,
    submit);
}

export function withheldPage(title, contents) {
  const key = session.key?.name ? `The key “${session.key.name}”` : "This key";
  const who = session.key ? key : "From here, you";
  return [
    h("div.bar", {}, h("h1", {}, title)),
    h("div.empty.stack", {},
      h("p", {}, `${who} may not see ${contents}: ${session.why_not_admin}.`),
      !session.refusal && h("p", {}, "Models and Playground are open to you."),
      session.key && button("Use another key", askForKey)),
  ];
}
