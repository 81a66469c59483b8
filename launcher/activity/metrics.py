"""Keeps each model's running totals for /metrics. No label's value comes from a client."""

import bisect
from collections import Counter, defaultdict

from launcher.activity.records import Record

BUCKET_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class Histogram:
    def __init__(self) -> None:
        self.counts = [0] * (len(BUCKET_SECONDS) + 1)
        self.total = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect.bisect_left(BUCKET_SECONDS, seconds)] += 1
        self.total += seconds


class Metrics:
    def __init__(self) -> None:
        self.requests: Counter[tuple[str, str]] = Counter()  # The key is model and status.
        self.tokens: Counter[tuple[str, str]] = Counter()  # The key is model and kind.
        self.fixups: Counter[tuple[str, str]] = Counter()
        self.cache_bytes: Counter[tuple[str, str]] = Counter()  # The key is model and direction.
        self.prefill_saved: defaultdict[str, float] = defaultdict(float)  # These are seconds.
        self.crashes: Counter[str] = Counter()
        self.first_token: defaultdict[str, Histogram] = defaultdict(Histogram)
        self.queue: defaultdict[str, Histogram] = defaultdict(Histogram)
        self.loads: defaultdict[str, Histogram] = defaultdict(Histogram)

    def count(self, record: Record) -> None:
        model = record.model if record.is_listed else "(unlisted)"
        self.requests[model, str(record.status)] += 1
        cached, _, _, read, generated, *_ = record.usage.figures()
        if record.usage.counts_cached_as_input():
            read -= max(cached, 0)
        for kind, tokens in (("cached", cached), ("input", read), ("output", generated)):
            if tokens > 0:
                self.tokens[model, kind] += int(tokens)
        for name in record.notes.get("fixups", ()):
            self.fixups[model, name] += 1
        if record.waited and not record.was_turned_away:  # A remote request has no wait.
            self.queue[model].add(record.queued)
        # The first bytes of a failure are no token.
        if record.status < 400 and (seconds := record.time_to_first_token()) is not None:
            self.first_token[model].add(seconds)
