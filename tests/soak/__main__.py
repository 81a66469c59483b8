"""`make soak [SEED=N]`. The seed fixes the requests and the faults, though not their timing."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from tests.soak import run
from tests.soak.rig import Rig
from tests.support.harness import installed_build

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("seed", type=int, nargs="?", default=1)
parser.add_argument("--requests", type=int, default=run.FULL)
parser.add_argument("--kills", type=int, default=20)
options = parser.parse_args()

folder = Path(tempfile.mkdtemp(prefix="soak-"))
problems = []
for phase, count in ((run.soak, options.requests), (run.kill_and_restart, options.kills)):
    (folder / phase.__name__).mkdir()
    report = phase(Rig(folder / phase.__name__, installed_build(9222)), options.seed, count)
    print(*(f"{name}: {value}" for name, value in report.figures.items()), sep="\n")
    problems += report.problems
if problems:
    print(*problems[:30], sep="\n")
    sys.exit(f"{len(problems)} problems; the logs are in {folder}")
shutil.rmtree(folder)
print("passed")
