// Keeps the end of a growing page in view, until the reader scrolls up.

import { button } from "../dom.js";

const SLACK = 2; // Under a zoom, the end is not at a whole pixel.
const root = document.documentElement;
let isFollowing = true;
let lastTop = 0;

export const jumpButton = button("↓ Latest", toEnd, { className: "latest", hidden: true });

// A scroll's event comes a frame late, so the position is also read before each change.
function notePosition() {
  const isAtEnd = root.scrollHeight - root.clientHeight - scrollY <= SLACK;
  if (scrollY < lastTop && !isAtEnd) isFollowing = false;
  else if (scrollY > lastTop && isAtEnd) isFollowing = true;
  lastTop = scrollY;
  jumpButton.hidden = isFollowing || isAtEnd;
}

export function watchScrolling(signal) {
  addEventListener("scroll", notePosition, { signal });
  // A smooth scroll starts so slowly that the next piece of a reply would undo it.
  addEventListener("wheel", ({ deltaY }) => {
    if (deltaY < 0 && scrollY > 0) isFollowing = false;
  }, { signal, passive: true });
}

export function toEnd() {
  if (!jumpButton.isConnected) return; // Another page is showing.
  scrollTo(scrollX, root.scrollHeight);
  [isFollowing, lastTop, jumpButton.hidden] = [true, scrollY, true];
}

export function following(change) {
  notePosition();
  change();
  if (isFollowing) toEnd();
  else notePosition();
}
