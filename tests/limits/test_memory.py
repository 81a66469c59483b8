"""What the launcher keeps stays near its stated size."""

import asyncio
import contextlib
import sqlite3

from launcher.activity.history import History
from launcher.activity.records import Record
from launcher.activity.storage import MOST_UNWRITTEN
from launcher.activity.store import Query
from launcher.config.schema import Settings
from launcher.system.logs import Masker


def test_only_the_latest_rows_wait_while_their_file_cannot_be_written(tmp_path, caplog):
    file = tmp_path / "activity.sqlite"

    async def rows_after_a_lock():
        history = History(Masker())
        await history.configure(
            Settings.model_validate({"store": {"path": str(file)}, "history": False})
        )
        with contextlib.closing(sqlite3.connect(file)) as other:
            other.execute("BEGIN EXCLUSIVE")
            for number in range(MOST_UNWRITTEN + 500):
                history.add(Record(str(number), "POST", "/", "", {}, b""))
                if number == 1000:
                    await history.rows.read(bool)
            await history.rows.read(bool)
        page = await history.rows.read(lambda store: store.page(Query(descending=False)))
        await history.close()
        return page

    rows, total = asyncio.run(rows_after_a_lock())
    assert (rows[0]["model"], total) == ("500", MOST_UNWRITTEN)
    assert caplog.text.count("the oldest are lost") == 1
