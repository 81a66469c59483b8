// Turns Markdown into elements. Only marked's lexer is used, so no HTML is ever parsed: markup in
// a reply stays text, and an image is a link, which fetches nothing.

import { h, table } from "./dom.js";
import { lexer } from "./vendor/marked.esm.js";

const WRAPPERS = { paragraph: "p", strong: "strong", em: "em", del: "del", blockquote: "blockquote", list_item: "li" };
const ENTITIES = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&#39;": "'", "&nbsp;": "\u00a0" };

export function markdown(text) {
  try {
    return lexer(text).map(element);
  } catch {
    return h("pre", {}, text); // A model in a loop can nest deeper than the stack.
  }
}

function element(token) {
  const inner = (holder = token) => holder.tokens?.map(element) ?? holder.text;
  switch (token.type) {
    case "space": case "def": return null;
    case "br": case "hr": return h(token.type);
    case "heading": return h("p", {}, h("strong", {}, inner()));
    case "code": return h("pre", {}, token.text);
    case "codespan": return h("code", {}, token.text);
    case "list": return h(token.ordered ? "ol" : "ul", token.ordered ? { start: token.start } : {}, token.items.map(element));
    case "table": return table(token.header.map((cell) => inner(cell)), token.rows.map((row) => row.map((cell) => inner(cell))));
    case "escape": return token.text;
    case "text": return token.tokens ? inner() : token.text.replace(/&#?\w+;/g, (it) => ENTITIES[it] ?? it);
    case "html": return token.block ? h("pre", {}, token.raw.trimEnd()) : /^<br ?\/?>$/.test(token.raw) ? h("br") : token.raw;
    case "link": case "image":
      return /^https?:\/\//i.test(token.href) ? h("a", { href: token.href, target: "_blank", rel: "noreferrer" }, token.text ? inner() : token.href) : token.raw;
    default: return token.type in WRAPPERS ? h(WRAPPERS[token.type], {}, inner()) : token.raw;
  }
}
