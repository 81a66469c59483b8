"""Makes the environment of a process that the launcher starts."""

import os
from collections.abc import Iterable

from launcher.system import systemd


def environment_with(variables: Iterable[str]) -> dict[str, str]:
    """Returns what a child inherits, overridden by these NAME=value pairs."""
    inherited = {k: v for k, v in os.environ.items() if k not in systemd.OWN_VARIABLES}
    return inherited | dict(variable.split("=", 1) for variable in variables)
