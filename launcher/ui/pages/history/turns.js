// Reads a conversation in any dialect as turns. It must take whatever a client has sent.

import { h } from "../../dom.js";

const OPEN_TURNS = 4;
const list = (value) => (value === undefined || value === null ? [] : [value].flat());
const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

export function parsed(text, reviver) {
  try {
    return JSON.parse(text, reviver);
  } catch {
    return null; // It is a stream or a form.
  }
}

// Returns nothing for a request that holds no conversation.
export function conversation(request, replyBody) {
  const said = list(request?.messages ?? request?.input ?? request?.prompt).filter((it) => it && typeof it !== "number");
  if (!said.length) return null;
  const opening = list(request.system ?? request.instructions).map((content) => ({ role: "system", content }));
  const tools = list(request.tools).map((it) => it?.function?.name ?? it?.name ?? it?.type);
  const reply = replyText(replyBody);
  const turns = [
    ...(tools.length ? [{ role: "tools", text: tools.join(", ") }] : []),
    ...[...opening, ...said].map((turn) => ({ role: roleOf(turn), text: textOf(turn) })),
    ...(reply ? [{ role: "reply", text: reply }] : []),
  ];
  return h("div.turns", {}, turns.map(({ role, text }, at) =>
    h("details.card", { open: at >= turns.length - OPEN_TURNS },
      h("summary", {}, h("strong", {}, role), ` ${text.length.toLocaleString()} characters `, h("span.preview", {}, text.slice(0, 200))),
      h("pre", { tabIndex: 0 }, text))));
}

function roleOf(turn) {
  if (/_output$/.test(turn.type) || turn.content?.[0]?.type === "tool_result") return "tool";
  return asText(turn.role ?? (turn.type ? "assistant" : "user"));
}

function textOf(value) {
  if (Array.isArray(value)) return value.map(textOf).filter(Boolean).join("\n\n");
  if (typeof value !== "object" || !value) return String(value ?? "");
  if (/image|file|document|audio/.test(value.type)) return `[${value.type}, ${asText(value).length.toLocaleString()} characters]`;
  const call = value.function ?? value;
  const callId = value.tool_call_id ?? value.tool_use_id ?? value.call_id ?? value.id;
  if (call.name && (call.arguments ?? call.input) !== undefined) return `[calls ${call.name}${callId ? ` as ${callId}` : ""}]\n${asText(call.arguments ?? call.input)}`;
  const answers = callId && (value.role === "tool" || /_(result|output)$/.test(value.type)) ? `[answers ${callId}]\n` : "";
  const thought = textOf(value.reasoning_content ?? value.thinking ?? value.summary);
  const images = list(value.images).map(() => "[image]");
  const parts = [thought && `[thinks]\n${thought}`, value.text ?? value.content ?? value.output, value.tool_calls, images];
  return answers + (textOf(parts) || (value.role || answers ? "" : asText(value)));
}

// Joins a stream, or reads a whole reply, with its reasoning and its calls' arguments.
function replyText(body) {
  const whole = parsed(body);
  if (whole) return textOf(whole.choices?.map?.((it) => it?.message ?? it) ?? whole.message ?? whole.output ?? whole.content ?? whole.response);
  const pieces = body.split("\n").map((line) => parsed(line.replace(/^data:/, ""))).filter(Boolean);
  const isARepeat = ({ type }) => /\.done$/.test(type); // The Responses API repeats its text in these.
  const words = pieces.filter((piece) => !isARepeat(piece)).flatMap((piece) => {
    const part = piece.choices?.[0]?.delta ?? piece.choices?.[0] ?? piece.delta ?? piece.message ?? piece;
    const calls = [...list(part.tool_calls).map((it) => it?.function), piece.content_block, piece.item];
    const called = calls.flatMap((it) => [it?.name && `\n[calls ${it.name}]\n`, it?.arguments && asText(it.arguments)]);
    return [part, part.reasoning_content, part.thinking, part.content, part.text, part.response, part.partial_json, ...called];
  });
  return words.filter((it) => typeof it === "string").join("");
}
