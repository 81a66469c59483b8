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

// Redraws an element. Nodes are changed in place, so that a click under way, the
// focus, a selection and a scroll position all last. `data-key` tells the items of a list apart.
export function redraw(element, ...children) {
  adopt(element, fill(document.createDocumentFragment(), children));
}

function adopt(element, draft) {
  const kind = (node) => `${node.nodeName} ${node.className} ${node.dataset?.key}`;
  const spare = Map.groupBy(element.childNodes, kind);
  const nodes = [...draft.childNodes].map((node) => updated(spare.get(kind(node))?.shift(), node));
  for (const left of spare.values()) for (const node of left) node.remove();
  let next = element.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else element.insertBefore(node, next);
  }
}

function updated(node, draft) {
  if (!node) return draft;
  if (node instanceof Text) {
    if (!draft.data.startsWith(node.data)) node.data = draft.data;
    else if (draft.length > node.length) node.appendData(draft.data.slice(node.length));
    return node;
  }
  for (const name of new Set([...node.getAttributeNames(), ...draft.getAttributeNames()])) {
    const value = draft.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue; // The user controls this.
    if (name === "style") node.style.cssText = value; // The CSP refuses the attribute.
    else if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  node.onclick = draft.onclick;
  adopt(node, draft);
  return node;
}

// presses.js keeps the second half of a double click from any button.
export const button = (text, action, more = {}) => h("button", { type: "button", onclick: action, ...more }, text);
export const empty = (text) => h("p.empty", {}, text);
export const labelled = (text, control) => h("label", {}, `${text} `, control);
export const legend = (names) => h("div.bar.faint", {}, names.map((name, at) => name && h(`span.key.ink-${at % 5}`, {}, name)));

export function setOptions(select, options, chosen = select.value) {
  redraw(select, options.map(([value, text = value]) => h("option", { value }, text)));
  select.selectedIndex = Math.max(options.findIndex(([value]) => value === chosen), 0);
}

export function table(heads, rows, keys = []) {
  const row = (tag) => (cells, at) => h("tr", { "data-key": keys[at] ?? "" }, cells.map((cell) => h(tag, {}, cell)));
  const grid = h("table", {}, h("thead", {}, row("th")(heads)), h("tbody", {}, rows.map(row("td"))));
  return h("div.card.scroller", {}, grid);
}

export const size = (bytes) => (bytes >= 2 ** 30 ? `${(bytes / 2 ** 30).toFixed(1)} GiB` : `${Math.ceil(bytes / 2 ** 20)} MiB`);

export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  if (ms >= 3_600_000) return `${Math.floor(ms / 3_600_000)} h ${Math.floor(ms / 60_000) % 60} min`;
  return `${Math.floor(ms / 60_000)} min ${Math.floor(ms / 1000) % 60} s`;
}
