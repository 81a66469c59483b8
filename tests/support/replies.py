"""Puts a server's chunks through the decoder, the reply fixups and the gate, as the proxy does."""

from launcher.chat.decoder import Decoder
from launcher.fixups.replies import registry
from launcher.fixups.replies.base import Report
from launcher.fixups.replies.gate import WHOLE_CALLS, CallPolicy, Gate
from launcher.fixups.replies.offered import OfferedTools
from launcher.fixups.replies.plain_values import ValueCorrector


class Passage:
    def __init__(self, fixups=(), functions=None, undoers=(), markup=None, **expected):
        self.report = report = Report()
        offered = OfferedTools(functions or {}, markup=markup)
        corrector = ValueCorrector(offered, report) if markup else None
        policy = CallPolicy(WHOLE_CALLS in fixups, undoers, corrector, bool(markup))
        self.decoder = Decoder()
        self.gate = Gate(report, policy)
        self._chain = registry.chain(
            fixups, offered, registry.Expectation(**expected), self.gate, report
        )

    def feed(self, chunk):
        """Returns the events that go out at once."""
        return self.feed_events(self.decoder.feed(chunk))

    def feed_events(self, events):
        return self.gate.feed(self._chain.feed(events))

    def run(self, chunks):
        """Returns every list of events, those of the ending included."""
        passed = [self.feed(chunk) for chunk in chunks]
        if unfinished := self.decoder.end():
            self.feed_events(unfinished)
        return [*filter(None, passed), *self.gate.held]

    def events(self, chunks):
        return [event for chunk in self.run(chunks) for event in chunk]
