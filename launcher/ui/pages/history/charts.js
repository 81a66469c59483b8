// Draws values over a span of time, whose `start` and `end` are in seconds.

import { empty, h, legend } from "../../dom.js";

const SVG = "http://www.w3.org/2000/svg";

export const percent = (time, { start, end }) => (100 * (Math.min(Math.max(time, start), end) - start)) / (end - start);

export function axis({ start, end }) {
  const isToday = new Date(start * 1000).toDateString() === new Date().toDateString();
  const style = { hour: "numeric", minute: "2-digit", second: end - start > 600 ? undefined : "2-digit", ...(!isToday && { month: "short", day: "numeric" }) };
  return h("div.axis", {}, [start, (start + end) / 2, end].map((it) => h("span", {}, new Date(it * 1000).toLocaleString([], style))));
}

export function series(items, span, nameOf, valueOf) {
  const point = (it) => [Date.parse(it.timestamp) / 1000, valueOf(it)];
  const groups = Map.groupBy(items.filter((it) => point(it)[0] <= span.end), nameOf);
  return [...groups].map(([name, own]) => ({ name, points: own.map(point) })).sort((a, b) => a.name.localeCompare(b.name));
}

export function chart(title, lines, span, { unit, top, dots, nothing }) {
  if (!lines.length) return h("section.card.stack", {}, h("h2", {}, title), empty(nothing));
  top ||= 1.1 * Math.max(...lines.flatMap(({ points }) => points.map(([, value]) => value)));
  const drawing = svg("svg", { class: "chart", viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": title });
  for (const [at, { points }] of lines.entries()) {
    const places = points.map(([time, value]) => `${percent(time, span)} ${100 - (100 * value) / top}`);
    drawing.append(svg("path", { class: `ink-${at % 5} ${dots ? "dots" : ""}`, d: `M${places.join(dots ? "h0M" : "L")}h0` }));
  }
  return h("section.card", {}, h("h2", {}, title), h("div.axis", {}, unit(top)), drawing, axis(span), legend(lines.map(({ name }) => name)));
}

function svg(tag, attributes) {
  const element = document.createElementNS(SVG, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}
