// Turns Markdown into elements. Only marked's lexer is used, so no HTML is ever parsed: markup in
// a reply stays text, and an image is a link, which fetches nothing.
//
// Models also write arithmetic, paths and code with no fence around them. Signs that may be
// meant as themselves are therefore shown as they were written.

import { h, table } from "./dom.js";
import { Lexer, Tokenizer } from "./vendor/marked.esm.js";

// These scripts put no space between words, so their emphasis may touch its neighbours.
const UNSPACED = String.raw`\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}\p{sc=Thai}\u3000-\u30ff\uff00-\uffef`;
const BEFORE_EMPHASIS = new RegExp(
  String.raw`(^|[\s“‘«—–¿¡${UNSPACED}]|(^|\s)[(["']+|\p{Extended_Pictographic}\ufe0f?)$`, "u");
const AFTER_EMPHASIS = new RegExp(
  String.raw`^($|[\s”’»—–…${UNSPACED}]|[.,:;!?)\]"']+($|[\s”’<])|'s\b|-\p{L}|<br)`, "u");
const EMPHASES = new Set(["em", "strong", "del"]);

// A link's definition would be hidden, and so would the line that underlines a heading.
class KeepingTokenizer extends Tokenizer {
  def() {}
  lheading() {}
}

const options = () => ({ gfm: true, tokenizer: new KeepingTokenizer() });

export function markdown(text) {
  try {
    return blocks(Lexer.lex(text, options()));
  } catch {
    return h("pre", {}, text); // A model in a loop can nest deeper than the stack.
  }
}

const blocks = (tokens) => tokens.filter(({ type }) => type !== "space").map(block);
const asWritten = (token) => h("p", {}, token.raw.replace(/^\n+|\n+$/g, ""));

function block(token) {
  switch (token.type) {
    case "paragraph": return h("p", {}, prose(token));
    case "text": return h("div", {}, prose(token));
    case "hr": return h("hr");
    case "heading": return heading(token);
    case "code": return code(token);
    case "html": return h("pre", {}, token.raw.trimEnd());
    case "list": return h(token.ordered ? "ol" : "ul", {}, token.items.map(item));
    case "table": return fitsItsColumns(token) ? grid(token) : asWritten(token);
    // Neither ">= 5" nor Python's ">>> 1 + 1" is a quotation.
    case "blockquote":
      return /^ *>\S/m.test(token.raw) || !token.text.trim() ? asWritten(token) : h("blockquote", {}, blocks(token.tokens));
    default: return asWritten(token);
  }
}

// The lexer strips a paragraph's indentation, which unfenced code needs.
const prose = ({ raw, tokens }) => inline(/\n[ \t]/.test(raw) ? Lexer.lexInline(raw.trimEnd(), options()) : tokens);

function heading(token) {
  if (!token.text || /#\s*$/.test(token.raw)) return asWritten(token);
  return h(`p.heading.depth-${token.depth}`, {}, h("strong", {}, inline(token.tokens)));
}

function code(token) {
  if (token.codeBlockStyle === "indented") return h("pre", {}, token.raw.replace(/\n+$/, ""));
  const caption = token.raw.match(/^ *(?:`+|~+)(.*)/)[1].trim();
  if (!caption && !token.text) return asWritten(token);
  return h("figure", {}, caption && h("figcaption", {}, caption), h("pre", {}, token.text));
}

// The marker is the model's own, since a browser would renumber a list and hide a diff's signs.
function item(token) {
  const [marker] = token.raw.match(/\S+/);
  const [first, ...rest] = token.tokens;
  const isTicked = first?.type === "checkbox";
  const shown = marker === "*" && first ? "•" : marker;
  return h("li", {},
    h("span.marker", {}, `${shown} `, isTicked && first.raw),
    h("div", {}, blocks(isTicked ? rest : token.tokens)));
}

// The lexer drops the cells that a row has too many.
function fitsItsColumns({ raw, header }) {
  const cells = (line) => line.replace(/\\./g, "x").trim().replace(/^\||\|$/g, "").split("|");
  return raw.split("\n").every((line) => cells(line).length <= header.length);
}

function grid({ header, rows }) {
  // A cell has no other way to break a line.
  const cell = ({ tokens }) => inline(tokens.map((it) => (/^<br ?\/?>$/.test(it.raw) ? { raw: "\n" } : it)));
  return table(header.map(cell), rows.map((row) => row.map(cell)));
}

function inline(tokens) {
  return tokens.map((token, at) => {
    if (token.type === "codespan") return h("code", {}, token.raw.replace(/^`+|`+$/g, "").replace(/^ (.+) $/s, "$1"));
    if (token.type === "link" || token.type === "image") return link(token);
    if (!EMPHASES.has(token.type)) return token.raw;
    const [before, after] = [tokens[at - 1]?.raw.slice(-8) ?? "", tokens[at + 1]?.raw.slice(0, 8) ?? ""];
    const isMeant = BEFORE_EMPHASIS.test(before) && AFTER_EMPHASIS.test(after) && !looksLikeCode(token);
    return isMeant ? h(token.type, {}, inline(token.tokens)) : token.raw;
  });
}

function looksLikeCode({ raw, text }) {
  return /^(__\w+__|_\w*_\w*_)$/.test(raw) // __init__
    || /^~[^~]/.test(raw) // ~5~
    || /^\*?[./,;)\\]/.test(text) // *.tar.*
    || /[/\\,(=]$/.test(text) && !/\s/.test(text); // *a,*
}

function link(token) {
  if (!/^https?:\/\//i.test(token.href)) return token.raw;
  const isBare = !/^!?\[/.test(token.raw);
  const text = isBare ? token.raw : token.text ? inline(token.tokens) : token.href;
  const anchor = h("a", { href: token.href, title: token.href, target: "_blank", rel: "noreferrer" }, text);
  return [anchor, token.title && ` (${token.title})`];
}
