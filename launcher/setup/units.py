"""Fills in the systemd units that ship with the package for this installation."""

import getpass
import grp
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from launcher.errors import LauncherError
from launcher.system import paths

_PACKAGE = Path(__file__).parents[1]
_GPU_GROUPS = ("render", "video")


def service(arguments: Sequence[str], for_user: bool) -> str:
    """Returns a service unit that runs `serve` with these arguments."""
    unit = _shipped("user/llama-launcher.service" if for_user else "llama-launcher.service")
    script = Path(sys.executable).with_name("llama-launcher")
    program = [str(script)] if script.exists() else [sys.executable, "-m", "launcher"]
    # The unit gets the current PATH, which finds llama-server and each `cmd`.
    folders = dict.fromkeys(it for it in os.get_exec_path() if it.startswith("/"))
    lines = {
        "ExecStart=": " ".join(
            _quoted(it).replace("$", "$$") for it in (*program, "serve", *arguments)
        ),
        "Environment=PATH=": ":".join(folders),
    }
    if not for_user:
        user = service_user()
        present = {group.gr_name for group in grp.getgrall()}
        lines["User="] = user
        lines["SupplementaryGroups="] = " ".join(it for it in _GPU_GROUPS if it in present)
        lines["Environment=XDG_DATA_HOME="] = str(_data_home(user))
    for start, value in lines.items():
        key, _, variable = start.partition("=")
        line = f"{key}={_quoted(variable + value)}" if variable else start + value
        unit = re.sub(f"^{start}.*", line.replace("\\", r"\\"), unit, count=1, flags=re.MULTILINE)
    return unit


def service_user() -> str:
    return os.environ.get("SUDO_USER") or getpass.getuser()


def socket(host: str, port: int) -> str:
    address = f"[{host}]" if ":" in host else host.replace("localhost", "127.0.0.1")
    if not re.fullmatch(r"[0-9.]*|\[.*\]", address):
        raise LauncherError(f"a socket unit needs an IP address, not {host}")
    line = f"ListenStream={address}:{port}" if host else f"ListenStream={port}"
    return re.sub("^ListenStream=.*", line, _shipped("llama-launcher.socket"), flags=re.MULTILINE)


def _shipped(name: str) -> str:
    """Reads a unit from the wheel, or from the checkout of an editable install."""
    folders = _PACKAGE / "units", _PACKAGE.parent / "systemd"
    return next(folder / name for folder in folders if (folder / name).exists()).read_text()


def _data_home(user: str) -> Path:
    """Returns the folder under which `backend install` puts that user's builds."""
    if user == getpass.getuser():
        return paths.data_dir().parent
    return Path(os.path.expanduser(f"~{user}"), ".local/share")  # noqa: PTH111


def _quoted(text: str) -> str:
    text = text.replace("%", "%%")
    if re.fullmatch(r"[\w%$./:=@+\[\]-]+", text):
        return text
    return '"' + text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n") + '"'
