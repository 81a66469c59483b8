// Talks to the launcher, and keeps what its event stream has sent.

import { notify, setReachable, UNREACHABLE } from "./notices.js";

export { notify };
// This leaves out any user and password in the page's address, which fetch would refuse.
export const base = new URL("..", location.origin + location.pathname);
export const live = { models: [], inflight: new Map() };
const changes = new EventTarget();
const RECONNECT_AFTER = 1500;
const TOKEN = `token ${base.pathname}`; // One origin may have several launchers under it.

export const announce = (type) => changes.dispatchEvent(new Event(type));
export const whenever = (type, listener, signal) => changes.addEventListener(type, listener, { signal });

// The token and a cookie together stand for the key. Every tab shares them.
export function setToken(token) {
  if (token) localStorage.setItem(TOKEN, token);
  else localStorage.removeItem(TOKEN);
}

export const hasToken = () => localStorage.getItem(TOKEN) !== null;

function request(path, { body, headers, ...options }) {
  const isJson = body && !(body instanceof FormData);
  return new Request(new URL(path, base), {
    method: body ? "POST" : "GET",
    body: isJson ? JSON.stringify(body) : body,
    headers: {
      // With this header, whatever it holds, a 401 brings up no password box.
      "X-Llama-Launcher-Token": localStorage.getItem(TOKEN) ?? "none",
      ...(isJson && { "Content-Type": "application/json" }),
      ...headers,
    },
    ...options,
  });
}

// Its errors have a `status`, which is 0 if there was no answer.
export async function call(path, options = {}) {
  const failure = (message, status) => Object.assign(new Error(message), { status });
  const response = await fetch(request(path, options)).catch((error) => {
    if (error.name === "AbortError") throw error;
    setReachable(false);
    throw failure(UNREACHABLE, 0);
  });
  if (response.ok) return setReachable(true), response;
  const { error } = (await response.json().catch(() => null)) ?? {};
  const isAProxys = !error && response.status >= 502;
  if (isRefusal(response)) announce("refused");
  throw failure(error?.message ?? (isAProxys ? UNREACHABLE : `HTTP ${response.status}`), response.status);
}

// Asking again would only fill the log.
export const isRefusal = ({ status }) => status === 401 || status === 403;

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
        if (signal.aborted || isRefusal(error)) return; // app.js shows a page that says so.
        if (error.status === undefined) reportError(error);
        notify(error.message, run);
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
      if (isRefusal(error)) return notify("", path), error;
      // A break alone is not reported, since proxies cut a quiet stream.
      if (error.status !== undefined) notify(error.message, path);
    } finally {
      end();
    }
  }
  notify("", path);
}

export function stayConnected(signal) {
  live.models = [];
  live.inflight.clear();
  return follow("api/events", async (response) => {
    try {
      for await (const { type, data } of events(response)) remember(type, JSON.parse(data));
    } finally {
      announce("disconnected");
    }
  }, signal);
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
  announce(type);
}
