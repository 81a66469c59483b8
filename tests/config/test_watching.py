import os

import pytest

from launcher.config.files import Source
from launcher.config.loader import load
from launcher.config.problems import ConfigError
from launcher.config.watching import WAIT_AFTER_LOSS, EditDebouncer

WHOLE = """\
models:
  a:
    cmd: >
      server ${PORT}
      -c 8192
    ttl: 300
  b: {hf: x}
apiKeys:
  - sesame
  - barley
"""


class Watched:
    def __init__(self, folder):
        self.file = folder / "c.yaml"
        self.file.write_text(WHOLE)
        (folder / "other.yaml").write_text("hf: y")
        self.source = Source(directory=folder)
        self.now = 0
        self._running = load(self.source, {}), self.source.stamp()
        self._debouncer = EditDebouncer(self.source, {}, clock=lambda: self.now)

    def looks(self, times=2):
        return [self._debouncer.is_due(*self._running) for _ in range(times)]

    def is_valid(self):
        try:
            return bool(load(self.source, {}))
        except ConfigError:
            return False


@pytest.fixture
def watched(tmp_path):
    return Watched(tmp_path)


@pytest.mark.parametrize("edited", [WHOLE + "maxWait: 5", WHOLE.replace("8192", "512"), "a: ["])
def test_an_edit_that_loses_nothing_is_due_once_it_has_been_seen_twice(watched, edited):
    assert watched.looks() == [False, False]
    watched.file.write_text(edited)
    assert watched.looks() == [False, True]


@pytest.mark.parametrize("new_start", ["", f"# {'an addition ' * 20}\nmaxWait: 5\n"])
def test_no_valid_start_of_a_file_is_due(watched, new_start):
    valid = 0
    for length in range(len(WHOLE.rstrip())):
        watched.file.write_text(new_start + WHOLE[:length])
        if watched.is_valid():
            valid += 1
            assert watched.looks() == [False, False], WHOLE[:length]
    assert valid > 30


def test_a_removal_is_due_when_it_has_stood_for_long_enough(watched, caplog):
    watched.file.write_text(WHOLE.partition("  b:")[0])
    assert watched.looks() == [False, False]
    assert "c.yaml:7: models.b: is gone; waiting 5 s" in caplog.text

    watched.now += WAIT_AFTER_LOSS - 1
    watched.file.write_text(WHOLE.partition("apiKeys")[0])
    assert watched.looks() == [False, False]
    watched.now += WAIT_AFTER_LOSS - 1
    assert watched.looks(1) == [False]
    watched.now += 1
    assert watched.looks(1) == [True]


def test_a_replacement_with_the_same_size_and_time_is_seen(watched, tmp_path):
    before, new = watched.file.stat(), tmp_path / "new"
    new.write_text(WHOLE.replace("300", "600"))
    os.utime(new, ns=(before.st_atime_ns, before.st_mtime_ns))
    new.replace(watched.file)
    assert watched.looks() == [False, True]
