"""Finds the processes that a command has become."""

import psutil


def descendants(root_pid: int) -> list[psutil.Process]:
    """None once the root has gone. Any of them may go at any moment too."""
    try:
        return psutil.Process(root_pid).children(recursive=True)
    except psutil.Error:
        return []
