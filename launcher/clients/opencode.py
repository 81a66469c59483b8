"""Points OpenCode at the launcher."""

import json

from launcher.chat.types import Json
from launcher.clients.target import (
    KEY_VARIABLE,
    PROVIDER,
    Agent,
    ChatModel,
    ClientSettings,
    ClientTarget,
    Store,
    as_json,
)

_BUILT_IN_AGENTS = ("build", "plan", "general", "explore", "title", "summary", "compaction")


def connect(to: ClientTarget) -> ClientSettings:
    files = {"~/.config/opencode/opencode.json": as_json(_config(to, to.key))}
    return ClientSettings(["opencode"], files=files)


def launch(to: ClientTarget, _: Store) -> ClientSettings:
    config = _config(to, f"{{env:{KEY_VARIABLE}}}")
    config |= {
        "small_model": config["model"],
        "enabled_providers": [PROVIDER],
        "disabled_providers": [],
        # With no model of its own, an agent uses the session's.
        "agent": {name: {"model": ""} for name in _BUILT_IN_AGENTS},
        # After an overflow, `opencode run` exits with 1 even though it finishes its work.
        "tool_output": {"max_bytes": min(4 * to.model.result, 51200)},
    }
    env = {KEY_VARIABLE: to.key, "OPENCODE_CONFIG_CONTENT": json.dumps(config)}
    return ClientSettings(["opencode"], env)


def _config(to: ClientTarget, key: str) -> Json:
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{to.url}/v1", "apiKey": key},
        "models": {model.name: _described(model) for model in to.models},
    }
    return {"model": f"{PROVIDER}/{to.model.name}", "provider": {PROVIDER: provider}}


def _described(model: ChatModel) -> Json:
    return {
        "reasoning": True,
        "tool_call": True,
        "modalities": {"input": model.inputs, "output": ["text"]},
        "limit": {"context": model.context, "output": model.output},
    }


AGENT = Agent(
    connect,
    launch,
    program="opencode",
    install="npm install -g opencode-ai",
    least_context=24576,
    appetite="opens with about 8,000 tokens",
)
