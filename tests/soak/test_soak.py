"""A short soak. `make soak` is the long one."""

import pytest

from tests.soak import run
from tests.soak.rig import Rig


@pytest.mark.timeout(400)
def test_every_request_ends_well_through_every_kind_of_fault(tmp_path, server):
    report = run.soak(Rig(tmp_path, server), seed=1, requests=800)
    print(report.figures, *report.problems, sep="\n")
    assert report.problems == []
    assert report.figures["faults"] >= 15


def test_after_kill_9_the_next_start_opens_its_database_and_caches(tmp_path, server):
    assert run.kill_and_restart(Rig(tmp_path, server), seed=1, times=4).problems == []
