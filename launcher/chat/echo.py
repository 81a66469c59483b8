"""Removes a known text from the start of one that arrives in pieces."""


class Echo:
    """White space is not compared, since templates and parsers add and trim it."""

    def __init__(self, known: str) -> None:
        self.has_diverged = False
        self._known = "".join(known.split())
        self._matched = 0
        self._space = len(known) - len(known.rstrip()) if self._known else 0
        self._held: list[str] = []

    def feed(self, text: str) -> str:
        """Returns what follows the known text, or everything so far once the two differ."""
        if self.has_diverged:
            return text
        if missing := len(self._known) - self._matched:
            compact = "".join(text.split())[:missing]
            self._held.append(text)
            if not self._known.startswith(compact, self._matched):
                self.has_diverged = True
                return self.finish()
            self._matched += len(compact)
            if len(compact) < missing:
                return ""
            visible = [at for at, it in enumerate(text) if not it.isspace()]
            text, self._held = text[visible[missing - 1] + 1 :], []
        space = min(len(text) - len(text.lstrip()), self._space)
        self._space = self._space - space if space == len(text) else 0
        return text[space:]

    def finish(self) -> str:
        """Returns a text that has ended before it was all of the known one."""
        held, self._held = "".join(self._held), []
        return held
