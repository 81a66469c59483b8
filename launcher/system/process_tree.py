"""Finds the processes that a command has become."""

import psutil


def descendants(root_pid: int) -> list[psutil.Process]:
    """Returns no processes once the root has gone. Any of them may exit at any moment."""
    try:
        return psutil.Process(root_pid).children(recursive=True)
    except psutil.Error:
        return []
