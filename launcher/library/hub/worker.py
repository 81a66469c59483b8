"""Carries out one download.

It is a process of its own, because huggingface_hub is large and reads its variables only once, and
so that a download can be ended at any moment.
"""

import os
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from launcher.errors import ApiError
from launcher.library.hub import cache, choice, transfer
from launcher.library.hub.choice import RemoteFile, Variant
from launcher.library.hub.orders import Chosen, Done, Event, Failed, Order, Progress
from launcher.library.hub.repository import Repository
from launcher.library.sizing import AGENT_CONTEXT
from launcher.llama import gguf, kv_cache

_REPORT_EVERY = 0.2
_HEADER_BYTES = 1 << 18


def main() -> None:
    order = msgspec.json.decode(sys.stdin.buffer.readline(), type=Order)
    threading.Thread(target=_end_with_the_launcher, daemon=True).start()
    try:
        _say(_carry_out(order))
    except ApiError as error:
        _say(Failed(error.status, error.code, error.message))


def _carry_out(order: Order) -> Done:
    remote, folder = Repository(order.reference), cache.folder(os.environ)
    try:
        offered = choice.variants(remote.files(), order.with_projector)
    except ApiError:
        if not order.needs_the_hub and (cached := _in_the_cache(order, folder)):
            return cached
        raise
    if not offered:
        hint = "look for a repository whose name ends in -GGUF"
        raise ApiError(404, "not_found", f"{order.reference.repository} has no GGUF model; {hint}")
    chosen, reason = _choose(order, offered, remote)
    _say(Chosen(choice.pinned(offered, chosen, order.reference), reason, chosen.size))
    return _done(chosen, transfer.download(remote, chosen.files, folder, _Reporter()))


def _choose(order: Order, offered: Sequence[Variant], remote: Repository) -> tuple[Variant, str]:
    def context_bytes(variant: Variant) -> int:
        fields = gguf.leading_fields(remote.start_of(variant.shards[0], _HEADER_BYTES))
        trained = int(gguf.model_number(fields, "context_length"))
        return kv_cache.of(fields).size(min(trained, AGENT_CONTEXT))

    if order.room is None:
        return choice.as_llama_server_would(offered, order.reference), ""
    if order.reference.tag:
        return choice.named(offered, order.reference), ""
    return choice.best(offered, order.reference, order.room, context_bytes)


def _in_the_cache(order: Order, folder: Path) -> Done | None:
    """A model that another program has downloaded must work with no network too."""
    for snapshot in cache.snapshots(cache.repository_folder(folder, order.reference.repository)):
        there = (it.relative_to(snapshot) for it in snapshot.rglob("*") if it.is_file())
        offered = choice.variants(
            (RemoteFile(str(it), 0, "") for it in there), order.with_projector
        )
        try:
            if offered:
                return _done(choice.as_llama_server_would(offered, order.reference), snapshot)
        except ApiError:
            continue
    return None


def _done(chosen: Variant, snapshot: Path) -> Done:
    projector = str(snapshot / chosen.projector.name) if chosen.projector else ""
    return Done(str(snapshot / chosen.name), projector)


class _Reporter:
    """Reports a file's start and end at once, and its latest size at intervals in between."""

    def __init__(self) -> None:
        self._latest: Progress | None = None
        self._said: Progress | None = None
        self._lock = threading.Lock()
        threading.Thread(target=self._keep_reporting, daemon=True).start()

    def __call__(self, file: RemoteFile, completed: int) -> None:
        is_new = self._latest is None or self._latest.file != file.name
        self._latest = Progress(file.name, file.checksum, completed, file.size)
        if is_new or completed == file.size:
            self._report()

    def _keep_reporting(self) -> None:
        while True:
            time.sleep(_REPORT_EVERY)
            self._report()

    def _report(self) -> None:
        with self._lock:
            if (latest := self._latest) and latest != self._said:
                _say(latest)
                self._said = latest


def _say(event: Event) -> None:
    os.write(sys.stdout.fileno(), msgspec.json.encode(event) + b"\n")


def _end_with_the_launcher() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    main()
