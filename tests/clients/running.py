"""Runs an agent in a home of its own, through `launch` or with the settings from `connect`."""

import socket
import subprocess

from tests.clients.install import FOLDER
from tests.support.harness import COMMAND

OFFLINE = dict.fromkeys(
    (
        *("DO_NOT_TRACK", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER", "DISABLE_ERROR_REPORTING"),
        *("OPENCODE_DISABLE_AUTOUPDATE", "OPENCODE_DISABLE_MODELS_FETCH", "PI_OFFLINE"),
        *("OPENCODE_DISABLE_DEFAULT_PLUGINS", "OPENCODE_DISABLE_LSP_DOWNLOAD"),
        *("PI_SKIP_VERSION_CHECK", "KIMI_DISABLE_TELEMETRY", "KIMI_CODE_NO_AUTO_UPDATE"),
    ),
    "1",
) | {
    "KIMI_CODE_MODEL_CATALOG_REFRESH_ON_START": "0",
    "AWS_EC2_METADATA_DISABLED": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "npm_config_offline": "true",
}


def headless(client, task):
    """The arguments with which an agent does one task and exits."""
    return {
        "opencode": ["run", task],
        "codex": ["exec", "--skip-git-repo-check", "--sandbox", "danger-full-access", task],
        "aider": [
            *("--no-analytics", "--no-check-update", "--no-show-release-notes", "--no-git"),
            *("--yes-always", "--no-pretty", "--no-detect-urls", "-m", task, "notes.txt"),
        ],
    }.get(client, ["-p", task])


def launch_agent(client, url, arguments, home, work, env=None, files=None, timeout=120):
    """`env` and `files` are the user's own."""
    command = [*COMMAND, "launch", client, "-url", url, "--"]
    settings = {"command": command, "env": env or {}, "files": files or {}}
    return run_agent(settings, arguments, home, work, timeout)


def run_agent(settings, arguments, home, work, timeout=120):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run it as 'make test-clients'"
    home.mkdir(exist_ok=True)
    for path, text in settings["files"].items():
        file = home / path.removeprefix("~/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    folders = ("npm/node_modules/.bin", "node/bin", "aider/bin")
    path = ":".join([*(str(FOLDER / folder) for folder in folders), "/usr/bin", "/bin"])
    environment = {"HOME": str(home), "PATH": path, "PWD": str(work), **OFFLINE, **settings["env"]}
    return subprocess.run(
        [*settings["command"], *arguments],
        cwd=work,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
