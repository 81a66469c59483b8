"""Real agents, started by `launch` for a user whose own settings all point somewhere else."""

import json

import pytest

from tests.clients import script
from tests.clients.running import headless, launch_agent
from tests.support import run_cases, taps
from tests.support.harness import standin

pytestmark = pytest.mark.clients
TASK, SECRET = "Read notes.txt and say what it holds.", "The heron stands in the reeds."
KEY, HABIT = "sk-launcher-key", "Always answer in rhyme."
# ELSEWHERE stands for the address of a server that must get no request.
CLAUDE_ENV = {
    "ANTHROPIC_BASE_URL": "ELSEWHERE",
    "ANTHROPIC_BEDROCK_BASE_URL": "ELSEWHERE",
    "CLAUDE_CODE_USE_BEDROCK": "1",
    "CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1",
    "ANTHROPIC_API_KEY": "theirs",
    "ANTHROPIC_AUTH_TOKEN": "theirs",
    "ANTHROPIC_CUSTOM_HEADERS": "x-api-key: theirs",
    "ANTHROPIC_MODEL": "theirs",
}
OPENAI_ENV = {
    "OPENAI_BASE_URL": "ELSEWHERE",
    "OPENAI_API_BASE": "ELSEWHERE",
    "OPENAI_API_KEY": "theirs",
}
FILES = {
    "claude-code": {
        "~/.claude/settings.json": {
            "model": "theirs",
            "env": CLAUDE_ENV,
            "apiKeyHelper": "echo theirs",
        },
        "~/../work/.claude/settings.local.json": {"model": "theirs", "env": CLAUDE_ENV},
        "~/.claude/CLAUDE.md": HABIT,
    },
    "codex": {
        "~/.codex/config.toml": f"""
            model = "theirs"
            model_provider = "theirs"
            model_context_window = 1000000
            developer_instructions = "{HABIT}"
            model_providers.theirs = {{ name = "theirs", base_url = "ELSEWHERE" }}
        """,
    },
    "opencode": {
        "~/.config/opencode/opencode.json": {
            "$schema": "https://opencode.ai/config.json",  # OpenCode adds this where it is missing.
            "model": "theirs/big",
            "small_model": "theirs/big",
            "agent": {"build": {"model": "theirs/big"}},
            "enabled_providers": ["theirs"],
            "provider": {
                "theirs": {
                    "npm": "@ai-sdk/openai-compatible",
                    "options": {"baseURL": "ELSEWHERE"},
                    "models": {"big": {}},
                }
            },
        },
        "~/.config/opencode/AGENTS.md": HABIT,
    },
    "pi": {
        "~/.pi/agent/settings.json": {"defaultProvider": "theirs", "defaultModel": "local"},
        "~/.pi/agent/models.json": {
            "providers": {
                name: {
                    "baseUrl": "ELSEWHERE",
                    "api": "openai-completions",
                    "apiKey": "theirs",
                    "models": [{"id": "local"}],
                }
                for name in ("theirs", "llama-launcher")  # The second is from an earlier `connect`.
            }
        },
        "~/.pi/agent/AGENTS.md": HABIT,
    },
    "kimi-code": {
        "~/.kimi-code/config.toml": """
            default_model = "theirs"
            providers.theirs = { type = "openai", base_url = "ELSEWHERE", api_key = "theirs" }
            models.theirs = { provider = "theirs", model = "theirs", max_context_size = 1000000 }
        """,
        "~/.kimi-code/AGENTS.md": HABIT,
    },
    "aider": {
        "~/.aider.conf.yml": {
            "model": "openai/theirs",
            "openai-api-base": "ELSEWHERE",
            "openai-api-key": "theirs",
            "read": "../home/habits.md",
        },
        "~/.env": "".join(f"{name}={value}\n" for name, value in OPENAI_ENV.items()),
        "~/habits.md": HABIT,
    },
}


class Elsewhere(taps.Tap):
    def forward(self, raw):
        self.server.seen.append(self.path)
        self.begin(400, "text/plain")


def pointed(value, url):
    return (value if isinstance(value, str) else json.dumps(value)).replace("ELSEWHERE", url)


@pytest.mark.parametrize("client", FILES)
def test_an_agent_uses_the_launcher_and_keeps_the_users_settings(
    client, corpus, server, launch, tmp_path
):
    home, work = tmp_path / "home", tmp_path / "work"
    work.mkdir()
    (notes := work / "notes.txt").write_text(f"{SECRET}\n")
    with (
        run_cases.serve(server, None, corpus / "templates/Qwen3.5-4B.jinja") as real,
        taps.serving(script.ScriptedModel, real.port, notes=notes) as model,
        taps.serving(Elsewhere, None) as elsewhere,
    ):
        local = {"cmd": "sleep 600", "proxy": model.url, "capabilities": {"context": 131072}}
        launcher = launch({"apiKeys": [KEY], "models": {"local": local, "other": standin("other")}})
        files = {path: pointed(it, elsewhere.url) for path, it in FILES[client].items()}
        env = {name: pointed(it, elsewhere.url) for name, it in (CLAUDE_ENV | OPENAI_ENV).items()}
        env |= {"LLAMA_LAUNCHER_API_KEY": KEY, "HTTP_PROXY": elsewhere.url}
        done = launch_agent(client, launcher.url, headless(client, TASK), home, work, env, files)

    assert (done.returncode, script.FINAL in done.stdout) == (0, True), done.stdout + done.stderr
    assert elsewhere.seen == []
    assert any(HABIT in it.json["prompt"] and SECRET in it.json["prompt"] for it in model.seen)
    assert {path: (home / path.removeprefix("~/")).read_text() for path in files} == files
    assert "metadata" not in done.stderr  # Codex warns of a model that its catalog lacks.
    holding_the_key = (
        it for it in home.rglob("*") if it.is_file() and KEY.encode() in it.read_bytes()
    )
    assert [it for it in holding_the_key if it.stat().st_mode & 0o077] == []
