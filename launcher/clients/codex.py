"""Points Codex at the launcher, and describes the models to it."""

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

_CATALOG = f"{PROVIDER}-models.json"
# A model in a catalog must bring its own system prompt.
INSTRUCTIONS = """\
You are a coding agent. You work in the user's terminal, on the files of their project.

- Keep going until the task is done, or until you need something that only the user can give.
- Read the code before you change it. Search with `rg`, and read long files a part at a time.
- Follow the project's conventions, and any AGENTS.md that covers the files that you change.
- Change only what the task needs. Keep changes that you did not make.
- Do not commit, or run a command that destroys work, unless the user asks for it.
- Check your work with the project's tests where you can.
- End with a short account of what you changed, what you checked and what is left.

Edit files with the apply_patch tool. Paths are relative, and a patch looks like this:

*** Begin Patch
*** Add File: new.txt
+every line of a new file starts with a plus
*** Update File: src/old.py
@@ def function_that_holds_the_change():
 an unchanged line starts with a space
-a line to remove
+a line to add
*** Delete File: unused.txt
*** End Patch
"""


def connect(to: ClientTarget) -> ClientSettings:
    # Codex looks for a relative path beside the config.
    config = _lines(_choices(to, _CATALOG))
    config += f"\n[model_providers.{PROVIDER}]\n{_lines(_provider(to))}"
    files = {"~/.codex/config.toml": config, f"~/.codex/{_CATALOG}": _catalog(to)}
    return ClientSettings(["codex"], {KEY_VARIABLE: to.key}, files)


def launch(to: ClientTarget, store: Store) -> ClientSettings:
    values = _choices(to, store("codex.json", _catalog(to))) | {"review_model": to.model.name}
    values |= {f"model_providers.{PROVIDER}.{k}": v for k, v in _provider(to).items()}
    flags = (word for key, value in values.items() for word in ("-c", f"{key}={_toml(value)}"))
    return ClientSettings(["codex", *flags], {KEY_VARIABLE: to.key})


def _choices(to: ClientTarget, catalog: str) -> dict[str, str]:
    return {"model": to.model.name, "model_provider": PROVIDER, "model_catalog_json": catalog}


def _provider(to: ClientTarget) -> dict[str, str]:
    url = f"{to.url}/v1"
    return {"name": PROVIDER, "base_url": url, "wire_api": "responses", "env_key": KEY_VARIABLE}


def _catalog(to: ClientTarget) -> str:
    return as_json({"models": [_described(it, rank) for rank, it in enumerate(to.models)]})


def _described(model: ChatModel, rank: int) -> Json:
    efforts = [{"effort": it, "description": f"{it} effort"} for it in ("low", "medium", "high")]
    return {
        "slug": model.name,
        "display_name": model.name,
        "description": f"{model.context:,} tokens",
        "priority": rank,
        "visibility": "list",
        "supported_in_api": True,
        "base_instructions": INSTRUCTIONS,
        "context_window": model.context,
        "max_context_window": model.context,
        # An overflow ends Codex's turn, so it must compact while a result and a summary still fit.
        "auto_compact_token_limit": model.context - model.output,
        "truncation_policy": {"mode": "tokens", "limit": min(model.result, 10000)},
        "input_modalities": model.inputs,
        "supported_reasoning_levels": efforts,
        "support_verbosity": False,
        "shell_type": "unified_exec",
        "apply_patch_tool_type": "freeform",
        "supports_search_tool": True,
        "experimental_supported_tools": [],
    }


def _lines(values: dict[str, str]) -> str:
    return "".join(f"{key} = {_toml(value)}\n" for key, value in values.items())


def _toml(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)  # A JSON string is valid TOML too.


AGENT = Agent(
    connect,
    launch,
    program="codex",
    install="npm install -g @openai/codex",
    least_context=16384,
    appetite="opens with about 3,000 tokens",
)
