"""What the launcher keeps stays near its stated size."""

import tracemalloc

from launcher.activity.captures import Captures
from launcher.activity.records import Record
from launcher.chat import codec

MIB = 1 << 20


def test_captures_take_about_the_memory_that_they_count():
    captures = Captures()
    captures.reset(MIB)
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
