"""What the launcher keeps stays near its stated size."""

import asyncio
import contextlib
import sqlite3
import tracemalloc

from launcher.activity.captures import Captures
from launcher.activity.history import MOST_UNWRITTEN, History
from launcher.activity.records import Record
from launcher.activity.store import Query
from launcher.chat import codec
from launcher.config.schema import Settings

MIB = 1 << 20


def test_captures_take_about_the_memory_that_they_count():
    captures = Captures()
    captures.resize(MIB)
    tracemalloc.start()
    try:
        for _ in range(50):
            record = Record("m", "POST", "/", "", {}, b"{}", capture_room=MIB)
            record.sent_body = codec.dumps({"text": "x" * 50_000})
            record.sent(codec.dumps({"text": "y" * 50_000}))
            captures.keep(record)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 0.8 * MIB < held < 1.2 * MIB


def test_only_the_latest_rows_wait_while_their_file_cannot_be_written(tmp_path, caplog):
    file = tmp_path / "activity.sqlite"

    async def rows_after_a_lock():
        history = History()
        await history.configure(Settings.model_validate({"store": {"path": str(file)}}))
        with contextlib.closing(sqlite3.connect(file)) as other:
            other.execute("BEGIN EXCLUSIVE")
            for number in range(MOST_UNWRITTEN + 500):
                history.add(Record(str(number), "POST", "/", "", {}, b""))
                if number == 1000:
                    await history.settle()
            await history.settle()
        page = await history.read(lambda store: store.page(Query(descending=False)))
        await history.close()
        return page

    rows, total = asyncio.run(rows_after_a_lock())
    assert (rows[0]["model"], total) == ("500", MOST_UNWRITTEN)
    assert caplog.text.count("the oldest are lost") == 1
