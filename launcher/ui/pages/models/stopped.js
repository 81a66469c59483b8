// Draws the models that are not loaded, one to a line.

import { h, size, table } from "../../dom.js";
import { toggle } from "./loading.js";
import { ago, linkTo, pinOn } from "./words.js";

const FITS = { partly: "partly fits", no: "too large" };

export function stoppedTable(models, overview) {
  const heads = ["Model", "Kind", "Size", "Context", "Last used", h("span", { ariaLabel: "Action" })];
  return h("div.stopped", {}, table(heads, models.map((it) => cells(it, overview)), models.map(({ id }) => id)));
}

function cells(model, overview) {
  const pin = pinOn(model.id, overview);
  const names = [model.name && model.id, ...model.aliases, ...model.groups.map((it) => `group ${it}`)];
  const aside = [...names, model.description].filter(Boolean).join(" · ");
  return [
    [
      h("div.name", { title: aside }, linkTo(model), " ",
        FITS[model.fits] && h("span.badge.queued", {}, FITS[model.fits]), " ",
        h("span.faint", {}, aside)),
      pin && h("div.pinned", {}, pin),
    ],
    [model.kind, model.quantisation].filter(Boolean).join(", "),
    model.disk_bytes ? size(model.disk_bytes) : "",
    model.context ? model.context.toLocaleString() : "",
    model.last_used && ago((Date.now() - Date.parse(model.last_used)) / 1000),
    toggle(model, overview),
  ];
}
