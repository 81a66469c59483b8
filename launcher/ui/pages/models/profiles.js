// Switches the profile, and shows what the active one pins.

import { act, announce } from "../../api.js";
import { h, labelled, setOptions } from "../../dom.js";

export function profileMenu() {
  const menu = h("select", { onchange: change });
  const element = Object.assign(labelled("Profile", menu), { hidden: true });
  let known = { profiles: [], profile: null };
  let switches = 0;

  function draw() {
    setOptions(menu, [["", "None"], ...known.profiles.map((id) => [id])], known.profile ?? "");
    element.hidden = !known.profiles.length;
  }

  // Drawing the menu when nothing has changed would disturb it while it is open.
  function show({ profiles = [], profile }) {
    const hasChanged = JSON.stringify({ profiles, profile }) !== JSON.stringify(known);
    known = { profiles, profile };
    if (hasChanged && !switches) draw();
  }

  async function change() {
    const name = menu.value || null;
    switches += 1;
    if (await act("api/profiles/active", { method: "PUT", body: { name } }) instanceof Response) known.profile = name;
    switches -= 1;
    if (!switches) draw();
    announce("acted");
  }

  return { element, show };
}

export function pins({ profile, pins }) {
  const pin = ([name, target]) => h("li", {}, target ? `${name} → ${target}` : `${name} is disabled`);
  return profile && h("div.card.pins", { role: "group", ariaLabel: "Pins" },
    h("strong", {}, `The profile ${profile} is on`),
    h("ul", {}, Object.entries(pins).map(pin)));
}
