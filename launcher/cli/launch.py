"""`launch` becomes a coding agent that uses the launcher. It changes none of the agent's files."""

import contextlib
import hashlib
import json
import os
import shutil
import signal
import sys
import time
from argparse import Namespace
from urllib.parse import urlsplit

from launcher.cli import choosing
from launcher.cli.remote import LauncherClient
from launcher.clients import AGENTS
from launcher.clients.candidates import Candidate
from launcher.errors import LauncherError
from launcher.system import paths

KEEP_FILES = 30 * 24 * 3600


def run(arguments: Namespace) -> int:
    agent, launcher = AGENTS[arguments.client], LauncherClient(arguments.url)
    if not (program := shutil.which(agent.program)):
        raise LauncherError(f"{agent.program} is not on PATH; install it with '{agent.install}'")
    for flag in agent.reserved_flags:
        if flag in (word.partition("=")[0] for word in arguments.passed_on):
            hint = f"put those settings in one of {agent.program}'s own files"
            raise LauncherError(f"{flag} would replace the launcher's settings; {hint}")
    launcher.wait_until_up()
    candidates = choosing.listed_by(launcher)
    chosen = _choose(arguments, launcher, candidates)
    to = choosing.target(arguments.client, arguments.url, chosen, candidates, arguments.context)
    choosing.note(f"starting {agent.program} with {chosen.name} ({to.model.context} tokens)")
    try:
        settings = agent.launch(to, _store)
        sys.stderr.flush()
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        environment = os.environ | settings.env | _without_proxy(to.url)
        os.execve(program, [*settings.command, *arguments.passed_on], environment)
    except OSError as error:
        raise LauncherError(f"cannot start {agent.program}: {error}") from None


def _choose(arguments: Namespace, launcher: LauncherClient, listed: list[Candidate]) -> Candidate:
    name = arguments.model or choosing.pick(arguments.client, listed).name
    chosen = choosing.find(name, listed, launcher)
    if chosen:
        choosing.require_chat(chosen, listed)
        if chosen.context or arguments.context or not chosen.is_local:
            return chosen
        choosing.note(f"loading {name}, to learn its context size")
    # A load also tells a misspelt name from one that a wildcard alias matches.
    launcher.ask("/models/load", json.dumps({"model": name}).encode())
    return choosing.find(name, choosing.listed_by(launcher), launcher) or Candidate(name)


def _without_proxy(url: str) -> dict[str, str]:
    """Has the agent reach the launcher directly, as this command just did."""
    if not any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in os.environ):
        return {}
    names = ("no_proxy", "NO_PROXY")
    hosts = dict.fromkeys([*map(os.environ.get, names), urlsplit(url).hostname])
    return dict.fromkeys(names, "*" if "*" in hosts else ",".join(filter(None, hosts)))


def _store(name: str, text: str) -> str:
    """Names the file by its text, so that no launch changes a running agent's file."""
    folder = paths.state_dir() / "clients"
    path = folder / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}-{name}"
    paths.write_private(path, text.encode())
    for older in folder.iterdir():
        with contextlib.suppress(OSError):
            if older.stat().st_mtime < time.time() - KEEP_FILES:
                older.unlink()
    return str(path)
