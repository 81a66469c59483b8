// Shows what is wrong at present, above every page.

export const UNREACHABLE = "The launcher cannot be reached.";
const BUTTONS_NOTICE_LASTS = 20_000;
const notices = new Map();
let expiry = null;
let lastHeard = null;
let isReachable = true;

// Each source has its own notice, and takes it back with "". A button's notice tells of one
// moment, and nothing could take it back, so it also goes by itself.
export function notify(text, source = "button") {
  if (text && text !== UNREACHABLE) notices.set(source, text); // `setReachable` tells of that.
  else notices.delete(source);
  if (source === "button") {
    clearTimeout(expiry);
    if (text) expiry = setTimeout(notify, BUTTONS_NOTICE_LASTS, "");
  }
  draw();
}

export function setReachable(hasAnswered) {
  if (hasAnswered) lastHeard = new Date();
  if (hasAnswered === isReachable) return;
  isReachable = hasAnswered;
  document.body.classList.toggle("stale", !isReachable);
  draw();
}

function draw() {
  const age = lastHeard ? ` What you see is from ${lastHeard.toLocaleString()}.` : "";
  const shown = isReachable ? [...new Set(notices.values())].join("\n") : UNREACHABLE + age;
  const notice = document.getElementById("notice");
  if (notice.textContent !== shown) notice.textContent = shown;
  notice.hidden = !shown;
}
