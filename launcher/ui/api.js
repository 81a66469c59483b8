// Talks to the launcher, and keeps what its event stream has told.

// Without any user and password in the page's address, which fetch would refuse.
export const base = new URL("..", location.origin + location.pathname);
export const live = { models: [], inflight: new Map() };
const changes = new EventTarget();
const RECONNECT_AFTER = 1500;

export function notify(text) {
  const notice = document.getElementById("notice");
  notice.textContent = text;
  notice.hidden = !text;
}

export async function call(path, { body, ...options } = {}) {
  const sending = body && { method: "POST", body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  const response = await fetch(new URL(path, base), { ...sending, ...options });
  if (response.ok) return response;
  const reply = await response.json().catch(() => ({}));
  throw Object.assign(new Error(reply.error?.message ?? `HTTP ${response.status}`), { status: response.status });
}

export const get = async (path, signal) => (await call(path, { signal })).json();

// For a button: a failure goes to the notice.
export const act = (path, options) => call(path, options).then(() => notify(""), (error) => notify(error.message));

export async function* texts(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) yield piece.value;
}

export async function* events(response) {
  let held = "";
  for await (const text of texts(response)) {
    const lines = (held + text).split("\n");
    held = lines.pop();
    for (const line of lines) if (/^data: ?\{/.test(line)) yield JSON.parse(line.slice(5));
  }
}

// Runs `work` now, then after each of the named events and `every` so often, one run at a time.
export function keepFresh(work, signal, { on = [], every, gap = 250 } = {}) {
  let isBusy = false;
  let isStale = false;
  async function run() {
    isStale = true;
    if (isBusy || document.hidden) return;
    for (isBusy = true; isStale && !signal.aborted; await pause(gap)) {
      isStale = false;
      try {
        await work();
      } catch (error) {
        if (error.status) notify(error.message); // the event stream tells of a lost connection
        else if (!signal.aborted && error.name !== "TypeError") throw error;
      }
    }
    isBusy = false;
  }
  for (const type of on) changes.addEventListener(type, run, { signal });
  document.addEventListener("visibilitychange", run, { signal });
  const timer = every && setInterval(run, every);
  signal.addEventListener("abort", () => clearInterval(timer));
  run();
  return run;
}

export const pause = (ms = RECONNECT_AFTER) => new Promise((resolve) => setTimeout(resolve, ms));

export async function stayConnected() {
  for (;; await pause()) {
    try {
      const response = await call("api/events");
      notify("");
      for await (const { type, data } of events(response)) remember(type, JSON.parse(data));
    } catch (error) {
      if (error.status === 403) return notify(`Only Models and Playground are open to you: ${error.message}`);
    }
    notify("The launcher cannot be reached. Trying again…");
  }
}

function remember(type, payload) {
  if (type === "modelStatus") live.models = payload;
  if (type === "inflight") {
    if (payload.operation === "snapshot") live.inflight.clear();
    live.inflight.delete(payload.id);
    for (const request of payload.requests ?? (payload.request ? [payload.request] : [])) {
      live.inflight.set(request.id, { ...request, began: Date.now() - request.elapsed_ms });
    }
  }
  changes.dispatchEvent(new Event(type));
}
