"""What a scan of 500 new models costs the requests that are served meanwhile."""

import statistics
import time

from benchmarks.rig import Program, Rig
from demo import models

MODELS = 500


def seconds_to_answer(launcher: Program) -> float:
    time.sleep(0.02)
    began = time.perf_counter()
    assert launcher.client.chat("a").status == 200
    return time.perf_counter() - began


def describe(times: list[float]) -> str:
    return f"median {statistics.median(times) * 1e3:.1f} ms, longest {max(times) * 1e3:.0f} ms"


def idle_share(launcher: Program) -> float:
    before = launcher.cpu_seconds()
    time.sleep(10)
    return (launcher.cpu_seconds() - before) / 10


def main() -> None:
    with Rig() as rig:
        (folder := rig.folder / "models").mkdir()
        (rig.folder / "new").mkdir()
        # A real vocabulary is most of what a header takes to read. The weights are a hole.
        real = models.prepare() / "smollm2-135m-q8_0.gguf"
        with real.open("rb") as file:
            start = file.read(2 << 20)
        for number in range(MODELS):
            with (rig.folder / f"new/m{number}.gguf").open("wb") as copy:
                copy.write(start)
                copy.truncate(real.stat().st_size)
        served = {"a": {"cmd": "sleep 600", "proxy": rig.script("upstream").url}}
        launcher = rig.launcher(served, modelDirs=[str(folder)])
        quiet = [seconds_to_answer(launcher) for _ in range(201)][1:]
        began, busy = time.perf_counter(), []
        (rig.folder / "new").rename(folder / "new")
        while len(launcher.client.get("/v1/models").json["data"]) <= MODELS:
            busy += [seconds_to_answer(launcher) for _ in range(25)]
        seconds = time.perf_counter() - began
        print(f"A request with no scan: {describe(quiet)}")
        print(f"During the scan, which took {seconds:.0f} s: {describe(busy)}")
        print(f"Median against median: {statistics.median(busy) / statistics.median(quiet):.1f}x")
        print(f"Watching them takes {idle_share(launcher):.1%} of a core")
        launcher.stop()
        again = rig.launcher(served, modelDirs=[str(folder)])
        print(f"The next start: {again.start_seconds / launcher.start_seconds:.1f}x one with none")


if __name__ == "__main__":
    main()
