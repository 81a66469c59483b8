"""What must be true of the prompt store, and of the servers that it saves and restores."""

import itertools
import re
from collections import Counter

from tests.soak.rig import MAX_SIZE, REAL

# The soak kills with signal 9. A server that writes while the disk is "full" gets signal 25.
_ABORT = re.compile(
    r"(?:killed by signal (?!9 |25 )|exited with status|GGML_ASSERT|fatal error|terminate called).*"
)
_LEAST_FILL = 0.8
_COUNTS = "cache_tokens", "input_tokens"


def check_at_rest(rig, report):
    """Call it with every model unloaded."""
    rig.stored_bytes()  # The answer comes after the last write.
    size = sum(it.stat().st_size for it in rig.saved_prompts())
    report.require(size <= MAX_SIZE, f"the store's files take {size} bytes")
    left = rig.temporary_files() - rig.out_of_reach
    report.require(not left, f"temporary files are left: {left}")


def check_no_aborts(log, report):
    aborts = _ABORT.findall(log)
    report.require(not aborts, f"a server died by itself: {aborts[:3]}")


def check_use(launcher, sizes, report):
    """Takes the store's sizes during the run. Returns figures."""
    pages = (launcher.rows(f"limit=500&page={page}") for page in itertools.count(1))
    rows = [it for page in itertools.takewhile(bool, pages) for it in page if it["model"] in REAL]
    crowded = [it for it in rows if "filled its context" in str(it)]
    report.require(not crowded, f"{len(crowded)} had no room: {crowded[:1]}")

    rows = [it for it in rows if it["resp_status_code"] == 200]
    reused, read = (sum(max(it["tokens"][key], 0) for it in rows) for key in _COUNTS)
    warm = Counter(
        it["model"] for it in rows if _note(it, "restored") and it["tokens"]["cache_tokens"] > 0
    )
    evicted = sum(_note(it, "miss") == "evicted" for it in rows)
    report.require(warm.keys() == REAL.keys(), f"restored prompts were reused only by {warm}")
    report.require(max(sizes) <= MAX_SIZE, f"the store grew to {max(sizes)} bytes")
    is_full = max(sizes) > _LEAST_FILL * MAX_SIZE
    report.require(is_full and evicted, f"{evicted} evictions, at up to {max(sizes)} bytes")
    return {
        "requests that reused a restored prompt": dict(warm),
        "requests whose prompt was evicted": evicted,
        "share of prompt tokens reused": round(reused / max(reused + read, 1), 2),
        "fullest store, as a share of maxSize": round(max(sizes) / MAX_SIZE, 3),
    }


def _note(row, name):
    return row.get("metadata", {}).get(name)
