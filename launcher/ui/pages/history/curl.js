import { base } from "../../api.js";

const quoted = (word) => `'${word.replaceAll("'", "'\\''")}'`;

// Writes a command that sends a captured request again. `text` is its body.
export function curl({ req_path: path, req_query: query = "", req_headers: headers, req_body: base64 }, text) {
  const named = new Map([["content-type", "application/json"], ...Object.entries(headers).map(([name, value]) => [name.toLowerCase(), value])]);
  const kept = [...named].filter(([name]) => /^(content-type|anthropic-|openai-beta)/.test(name)).map((it) => ` -H ${quoted(it.join(": "))}`);
  const hadKey = ["authorization", "x-api-key"].some((name) => named.has(name)) || (named.has("x-llama-launcher-token") && named.has("cookie"));
  const key = hadKey ? ' -H "x-api-key: $LLAMA_LAUNCHER_API_KEY"' : "";
  const url = new URL(`.${path.split("/").map(encodeURIComponent).join("/")}`, base);
  url.search = query;
  // The body is piped, since a long conversation does not fit in one argument. A terminal would
  // mangle a file's bytes, and a form's line ends.
  const source = /[\0-\t\v-\x1f\x7f\ufffd]/.test(text) ? `printf %s ${base64} | base64 -d` : `printf %s ${quoted(text)}`;
  return `${source} | curl -g ${quoted(url.href)}${kept.join("")}${key} --data-binary @-`;
}
