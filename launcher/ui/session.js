// Keeps asking the launcher who we are. Its answers are also the sign that it is still there.

import { announce, call, get, hasToken, isRefusal, setToken, whenever } from "./api.js";
import { setReachable } from "./notices.js";

const ASK_EVERY = 2000;
const PATIENCE = 8000; // A machine that has gone to sleep refuses nothing. It only stays silent.

// This is what /api/session last said, with a `refusal` if it turned us away.
export let session = null;
let asked = 0;
let answered = 0;
let underWay = 0;

export const isSignedOut = () => session.needs_key && !session.key;
export const isAdmin = () => !isSignedOut() && !session.why_not_admin;

export async function refreshSession() {
  const turn = ++asked;
  underWay += 1;
  const answer = await get("api/session", AbortSignal.timeout(PATIENCE)).catch(refusalIn);
  underWay -= 1;
  if (!answer) return setReachable(false);
  if (turn < answered) return;
  answered = turn;
  setReachable(true);
  session = answer;
  announce("session");
}

function refusalIn(error) {
  if (!isRefusal(error)) return null;
  return { needs_key: error.status === 401, key: null, why_not_admin: error.message, refusal: error.message };
}

export function watchSession() {
  // Asking again with a key that was refused would only fill the log.
  const ask = () => document.hidden || underWay || session?.refusal || refreshSession();
  for (const type of ["refused", "disconnected", "uiConfig"]) whenever(type, ask);
  document.addEventListener("visibilitychange", ask);
  addEventListener("storage", ({ key }) => key?.startsWith("token ") && refreshSession());
  setInterval(ask, ASK_EVERY);
  refreshSession();
}

export async function signIn(key) {
  // A header holds bytes, and a key may have any letters.
  const bytes = String.fromCharCode(...new TextEncoder().encode(key));
  const headers = { "X-Llama-Launcher-Token": "new", "x-api-key": bytes };
  const { token } = await (await call("api/session", { body: {}, headers })).json();
  if (hasToken()) await call("api/session", { method: "DELETE" }); // This removes its cookie.
  setToken(token);
  await refreshSession();
  if (isSignedOut()) throw new Error("The key is right, but this browser did not keep the launcher's cookie.");
}

export async function signOut() {
  // The request takes the token with it. The cookie is of no use alone, should it fail.
  const leaving = call("api/session", { method: "DELETE" }).catch(() => {});
  setToken(null);
  await leaving;
  if (document.body.classList.contains("stale")) session = { needs_key: true, key: null };
  announce("session");
  await refreshSession();
}
