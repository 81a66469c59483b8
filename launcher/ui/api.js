// Talks to the launcher, and keeps what its event stream has sent.

// This leaves out any user and password in the page's address, which fetch would refuse.
export const base = new URL("..", location.origin + location.pathname);
export const live = { models: [], inflight: new Map() };
const changes = new EventTarget();
const RECONNECT_AFTER = 1500;
const UNREACHABLE = "The launcher cannot be reached.";
const notices = new Map();

// Each source has its own notice, and takes it back with "".
export function notify(text, source = "button") {
  if (text) notices.set(source, text);
  else notices.delete(source);
  const notice = document.getElementById("notice");
  const shown = [...new Set(notices.values())].join("\n");
  if (notice.textContent !== shown) notice.textContent = shown;
  notice.hidden = !shown;
}

// Its errors have a `status`, which is 0 if there was no answer.
export async function call(path, { body, ...options } = {}) {
  const failure = (message, status) => Object.assign(new Error(message), { status });
  const sending = body && { method: "POST", body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  const response = await fetch(new URL(path, base), { ...sending, ...options }).catch((error) => {
    throw error.name === "AbortError" ? error : failure(UNREACHABLE, 0);
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  const isAProxys = response.status >= 502;
  throw failure(error?.message ?? (isAProxys ? UNREACHABLE : `HTTP ${response.status}`), response.status);
}

// Asking again would only fill the log, or bring up the password box without end.
const isRefusal = ({ status }) => status === 401 || status === 403;

export const get = async (path, signal) => (await call(path, { signal })).json();

// Runs a button's request, and shows any failure in the notice.
export function act(path, options) {
  notify("");
  return call(path, options).catch((error) => error.name === "AbortError" || notify(error.message));
}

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
    for (isBusy = true; isStale && !signal.aborted && !document.hidden; await pause(gap)) {
      isStale = false;
      try {
        await work();
        notify("", run);
      } catch (error) {
        if (signal.aborted || error.status === 403) return; // `stayConnected` reports a key's limits.
        if (error.status === undefined) reportError(error);
        notify(error.message, run);
        if (isRefusal(error)) return;
        isStale = true;
        await pause();
      }
    }
    isBusy = false;
  }
  for (const type of on) changes.addEventListener(type, run, { signal });
  document.addEventListener("visibilitychange", run, { signal });
  const timer = every && setInterval(run, every);
  signal.addEventListener("abort", () => (clearInterval(timer), notify("", run)));
  run();
  return run;
}

export const pause = (ms = RECONNECT_AFTER) => new Promise((resolve) => setTimeout(resolve, ms));

// Hands an endless reply to `read`, again whenever it breaks. Returns a refusal, if one ends that.
// A hidden tab disconnects, since a browser has six connections to a host for all its tabs together.
export async function follow(path, read, signal = new AbortController().signal) {
  for (; !signal.aborted; await pause(document.hidden ? 250 : RECONNECT_AFTER)) {
    if (document.hidden) continue;
    const attempt = new AbortController();
    const end = () => attempt.abort();
    document.addEventListener("visibilitychange", end, { signal: attempt.signal });
    signal.addEventListener("abort", end, { signal: attempt.signal });
    try {
      const response = await call(path, { signal: attempt.signal });
      notify("", path);
      await read(response);
    } catch (error) {
      if (isRefusal(error)) return notify(error.status === 401 && error.message, path), error;
      // A break alone is not reported, since proxies cut a quiet stream.
      if (error.status !== undefined) notify(error.message, path);
    } finally {
      end();
    }
  }
  notify("", path);
}

export async function stayConnected() {
  const refusal = await follow("api/events", async (response) => {
    for await (const { type, data } of events(response)) remember(type, JSON.parse(data));
  });
  if (refusal.status !== 403) return;
  document.body.classList.add("limited");
  document.getElementById("limits").textContent = `Only Models and Playground are open to you (${refusal.message}).`;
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
