// Builds elements. A string only ever becomes a text node or an attribute's value.

export function h(description, properties = {}, ...children) {
  const [tag, ...classes] = description.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(properties)) {
    if (name === "style") Object.assign(element.style, value);
    else if (name.includes("-")) element.setAttribute(name, value);
    else element[name] = value;
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

// For what is drawn again and again. It keeps the focus, and leaves an unchanged element alone.
export function redraw(element, ...children) {
  const draft = fill(element.cloneNode(), children);
  if (draft.isEqualNode(element)) return;
  const focused = element.contains(document.activeElement) && document.activeElement.dataset.focus;
  fill(element, [...draft.childNodes]);
  if (focused) element.querySelector(`[data-focus="${CSS.escape(focused)}"]`)?.focus();
}

export const button = (text, onclick, more = {}) => h("button", { type: "button", onclick, ...more }, text);
export const empty = (text) => h("p.empty", {}, text);
export const labelled = (text, control) => h("label", {}, `${text} `, control);
export const legend = (names) => h("div.bar.faint", {}, names.map((name, at) => name && h(`span.key.ink-${at % 5}`, {}, name)));

export function setOptions(select, options) {
  const chosen = select.value;
  redraw(select, options.map(([value, text = value]) => h("option", { value }, text)));
  select.selectedIndex = Math.max(options.findIndex(([value]) => value === chosen), 0);
}

export function table(heads, rows) {
  const row = (tag) => (cells) => h("tr", {}, cells.map((cell) => h(tag, {}, cell)));
  const grid = h("table", {}, h("thead", {}, row("th")(heads)), h("tbody", {}, rows.map(row("td"))));
  return h("div.card.scroller", {}, grid);
}

export const size = (bytes) => (bytes >= 2 ** 30 ? `${(bytes / 2 ** 30).toFixed(1)} GiB` : `${Math.ceil(bytes / 2 ** 20)} MiB`);

export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  return `${Math.floor(ms / 60_000)} min ${Math.floor(ms / 1000) % 60} s`;
}
