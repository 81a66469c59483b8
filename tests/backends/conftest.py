import os

import pytest

from tests.support import releases
from tests.support.harness import free_port, private_environment


@pytest.fixture
def github():
    with releases.serving() as server:
        yield server


@pytest.fixture
def installed(tmp_path, github, monkeypatch):
    """Points this process and its commands at a box with no builds, and gives their folder."""
    (tmp_path / "tmp").mkdir()
    (tmp_path / "CONFIG/llama-launcher").mkdir(parents=True)
    (tmp_path / "CONFIG/llama-launcher/config.yaml").write_text("models: {}")
    variables = private_environment(tmp_path) | {
        "XDG_CONFIG_HOME": str(tmp_path / "CONFIG"),
        "TMPDIR": str(tmp_path / "tmp"),
        "PATH": os.defpath,
        "LLAMA_LAUNCHER_GITHUB_API": github.url,
        "LLAMA_LAUNCHER_URL": f"http://127.0.0.1:{free_port()}",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return tmp_path / "DATA/llama-launcher/backends"
