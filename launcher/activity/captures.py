"""Keeps the latest requests and replies whole, in bounded memory. They never reach the disk."""

import base64
from collections import deque
from collections.abc import Callable

from launcher.activity.records import OVERHEAD, Record, redacted
from launcher.chat.types import Json
from launcher.system.logs import Masker


class Captures:
    def __init__(self) -> None:
        self._limit = 0
        self._size = 0
        self._oldest_first: deque[Record] = deque()
        self._row_ids: dict[Record, int | None] = {}  # A record with no row has None.
        self._by_row: dict[int, Record] = {}

    def resize(self, limit: int) -> None:
        self._limit = limit
        self._shrink_to(limit)

    def room_beside(self, request_body: bytes) -> int:
        """Returns the room for the reply, which is negative if the request alone is too large."""
        return self._limit - len(request_body) - OVERHEAD

    def keep(self, record: Record) -> None:
        if record.is_captured and record.size <= self._limit:
            record.reply_pieces = [b"".join(record.reply_pieces)]
            self._oldest_first.append(record)
            self._row_ids[record] = None
            self._size += record.size
            self._shrink_to(self._limit)

    def number(self, record: Record, row_id: int) -> None:
        if record in self._row_ids:
            self._row_ids[record], self._by_row[row_id] = row_id, record

    def renumber(self, new_id: Callable[[int], int | None]) -> None:
        """Follows the rows to their new ids. None means that a row is gone."""
        numbered, self._by_row = self._by_row, {}
        for old_id, record in numbered.items():
            self._row_ids[record] = None
            if (row_id := new_id(old_id)) is not None:
                self.number(record, row_id)

    def __contains__(self, row_id: int) -> bool:
        return row_id in self._by_row

    def __getitem__(self, row_id: int) -> Record:
        return self._by_row[row_id]

    def describe(self, row_id: int, mask: Masker) -> Json:
        record = self._by_row[row_id]
        difference = {when: mask(text) for when, text in record.first_difference.items()}
        return {
            "id": row_id,
            "req_path": record.path,
            "req_headers": redacted(record.request_headers, mask),
            "req_body": base64.b64encode(mask.in_bytes(record.request_body)).decode(),
            "resp_headers": redacted(record.reply_headers, mask),
            "resp_body": base64.b64encode(mask.in_bytes(record.reply_pieces[0])).decode(),
            **({"first_difference": difference} if difference else {}),
        }

    def _shrink_to(self, size: int) -> None:
        while self._oldest_first and self._size > size:
            record = self._oldest_first.popleft()
            self._size -= record.size
            if (row_id := self._row_ids.pop(record)) is not None:
                del self._by_row[row_id]
