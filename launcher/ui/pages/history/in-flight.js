import { act, live } from "../../api.js";
import { button, duration, empty, h, table } from "../../dom.js";
import { clientName, clipped, sessionLink } from "./rows.js";

const HEADS = ["", "State", "Model", "For", "Client", "Session", "From", "Route", "Received"];

export function inFlight() {
  if (!live.inflight.size) return empty("Nothing is running or waiting.");
  const requests = [...live.inflight.values()].sort((a, b) => a.id - b.id);
  return table(HEADS, requests.map(cells), requests.map(({ id }) => id));
}

function cells(request) {
  const isQueued = request.state === "queued";
  const isLoading = isQueued && live.models.some(({ id, state }) => id === request.model && state === "starting");
  const waited = !isQueued && request.waited_ms >= 1000 && h("span.faint", {}, `, of which it waited ${duration(request.waited_ms)}`);
  return [
    button("Cancel", () => act(`api/inflight/${request.id}/cancel`, { method: "POST" })),
    [h(`span.badge.${isQueued ? "queued" : "ready"}`, {}, request.state), isLoading && h("span.faint", {}, " for its model's load")],
    clipped(request.model),
    [`${Math.floor((Date.now() - request.began) / 1000)} s`, waited],
    clipped(clientName(request.client), request.client),
    sessionLink(request.session),
    request.remote_ip,
    clipped(request.req_path),
    `${request.resp_bytes.toLocaleString()} B`,
  ];
}
