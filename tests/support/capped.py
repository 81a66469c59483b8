"""Runs a test's body in its own process, which dies if it takes too much memory or CPU time."""

import functools
import multiprocessing
import resource

import psutil

MEMORY = 512 << 20  # beyond what the process already has
CPU_SECONDS = 20


def cap(pid=None, memory=MEMORY):
    process = psutil.Process(pid)
    seconds = int(sum(process.cpu_times()[:2])) + CPU_SECONDS
    process.rlimit(resource.RLIMIT_AS, (process.memory_info().vms + memory,) * 2)
    process.rlimit(resource.RLIMIT_CPU, (seconds, seconds))


def capped(test):
    @functools.wraps(test)
    def run(**arguments):
        def body():
            cap()
            test(**arguments)

        process = multiprocessing.get_context("fork").Process(target=body, daemon=True)
        process.start()
        process.join()
        assert process.exitcode == 0, "it failed as stderr shows, or was killed at the cap"

    return run
