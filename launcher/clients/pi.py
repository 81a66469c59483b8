"""Points pi at the launcher."""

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


def connect(to: ClientTarget) -> ClientSettings:
    models = as_json({"providers": {PROVIDER: _provider(to, to.key)}})
    return ClientSettings(_command(to), files={"~/.pi/agent/models.json": models})


def launch(to: ClientTarget, store: Store) -> ClientSettings:
    # Only an extension can add a provider from outside pi's own folder.
    provider = json.dumps(_provider(to, f"${KEY_VARIABLE}"))
    code = f'export default (pi) => pi.registerProvider("{PROVIDER}", {provider});\n'
    command = [*_command(to), "--extension", store("pi.js", code)]
    return ClientSettings(command, {KEY_VARIABLE: to.key})


def _command(to: ClientTarget) -> list[str]:
    return ["pi", "--provider", PROVIDER, "--model", to.model.name]


def _provider(to: ClientTarget, key: str) -> Json:
    models = [_described(model) for model in to.models]
    return {"baseUrl": f"{to.url}/v1", "api": "openai-completions", "apiKey": key, "models": models}


def _described(model: ChatModel) -> Json:
    return {
        "id": model.name,
        "name": model.name,
        "reasoning": True,
        "input": model.inputs,
        "cost": dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0),
        "contextWindow": model.context,
        "maxTokens": model.output,
    }


AGENT = Agent(
    connect,
    launch,
    program="pi",
    install="npm install -g @earendil-works/pi-coding-agent",
    least_context=49152,
    appetite="keeps 20,000 tokens when it compacts",
)
