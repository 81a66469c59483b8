"""Builds the settings that point each known client at the launcher."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

from launcher.chat.types import Json

KEY_VARIABLE = "LLAMA_LAUNCHER_API_KEY"
PROVIDER = "llama-launcher"


@dataclass(frozen=True)
class ClientTarget:
    url: str
    model: str
    key: str
    context: int

    @property
    def output(self) -> int:
        """Returns the longest reply to ask for. Clients subtract it from the context."""
        return min(self.context // 4, 32000)


@dataclass(frozen=True)
class ClientSettings:
    command: list[str]
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # This maps each path to its text.


def _claude_code(to: ClientTarget) -> ClientSettings:
    tiers = (f"ANTHROPIC_DEFAULT_{tier}_MODEL" for tier in ("OPUS", "SONNET", "HAIKU"))
    env = {
        "ANTHROPIC_BASE_URL": to.url,
        "ANTHROPIC_AUTH_TOKEN": to.key,
        # Every task gets the same model, or background requests would cause swaps.
        **dict.fromkeys(("ANTHROPIC_MODEL", *tiers), to.model),
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(to.context),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(to.output),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    return ClientSettings(["claude"], env)


def _codex(to: ClientTarget) -> ClientSettings:
    def lines(**values: object) -> str:  # These JSON values are valid TOML too.
        return "".join(f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in values.items())

    config = lines(model=to.model, model_provider=PROVIDER, model_context_window=to.context)
    config += f"\n[model_providers.{PROVIDER}]\n"
    config += lines(
        name=PROVIDER, base_url=f"{to.url}/v1", wire_api="responses", env_key=KEY_VARIABLE
    )
    return ClientSettings(["codex"], {KEY_VARIABLE: to.key}, {"~/.codex/config.toml": config})


def _opencode(to: ClientTarget) -> ClientSettings:
    model = {
        "reasoning": True,
        "tool_call": True,
        "limit": {"context": to.context, "output": to.output},
    }
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{to.url}/v1", "apiKey": to.key},
        "models": {to.model: model},
    }
    config = {"model": f"{PROVIDER}/{to.model}", "provider": {PROVIDER: provider}}
    return ClientSettings(["opencode"], files={"~/.config/opencode/opencode.json": _json(config)})


def _pi(to: ClientTarget) -> ClientSettings:
    model = {"id": to.model, "reasoning": True, "contextWindow": to.context, "maxTokens": to.output}
    provider = {
        "baseUrl": f"{to.url}/v1",
        "api": "openai-completions",
        "apiKey": to.key,
        "models": [model],
    }
    files = {"~/.pi/agent/models.json": _json({"providers": {PROVIDER: provider}})}
    return ClientSettings(["pi", "--provider", PROVIDER, "--model", to.model], files=files)


def _kimi_code(to: ClientTarget) -> ClientSettings:
    env = {
        "KIMI_MODEL_NAME": to.model,
        "KIMI_MODEL_API_KEY": to.key,
        "KIMI_MODEL_BASE_URL": f"{to.url}/v1",
        "KIMI_MODEL_PROVIDER_TYPE": "openai",
        "KIMI_MODEL_MAX_CONTEXT_SIZE": str(to.context),
    }
    return ClientSettings(["kimi"], env)


def _aider(to: ClientTarget) -> ClientSettings:
    name = f"openai/{to.model}"
    limits = {"max_input_tokens": to.context - to.output, "max_output_tokens": to.output}
    metadata = {name: limits | {"litellm_provider": "openai", "mode": "chat"}}
    env = {"OPENAI_API_BASE": f"{to.url}/v1", "OPENAI_API_KEY": to.key}
    return ClientSettings(
        ["aider", "--model", name], env, {"~/.aider.model.metadata.json": _json(metadata)}
    )


def _open_webui(to: ClientTarget) -> ClientSettings:
    env = {
        "OPENAI_API_BASE_URL": f"{to.url}/v1",
        "OPENAI_API_KEY": to.key,
        "DEFAULT_MODELS": to.model,
    }
    # Its own default port is 8080 too.
    return ClientSettings(
        ["open-webui", "serve", "--port", "3000"], env | {"ENABLE_OLLAMA_API": "false"}
    )


def _json(value: Json) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"


CLIENTS: dict[str, Callable[[ClientTarget], ClientSettings]] = {
    "claude-code": _claude_code,
    "codex": _codex,
    "opencode": _opencode,
    "pi": _pi,
    "kimi-code": _kimi_code,
    "aider": _aider,
    "open-webui": _open_webui,
}
AGENTS = [name for name in CLIENTS if name != "open-webui"]
