"""Points aider at the launcher."""

from launcher.chat.types import Json
from launcher.clients.target import (
    Agent,
    ChatModel,
    ClientSettings,
    ClientTarget,
    Store,
    as_json,
)


def connect(to: ClientTarget) -> ClientSettings:
    env = {"OPENAI_API_BASE": f"{to.url}/v1", "OPENAI_API_KEY": to.key}
    files = {"~/.aider.model.metadata.json": _metadata(to)}
    return ClientSettings(["aider", "--model", _name(to.model)], env, files)


def launch(to: ClientTarget, store: Store) -> ClientSettings:
    # A .env file outranks OPENAI_API_BASE and OPENAI_API_KEY, but not aider's own options.
    flags = {
        **dict.fromkeys(("--model", "--weak-model", "--editor-model"), _name(to.model)),
        "--openai-api-base": f"{to.url}/v1",
        "--set-env": f"OPENAI_BASE_URL={to.url}/v1",
        "--model-metadata-file": store("aider.json", _metadata(to)),
    }
    command = ["aider", *(word for flag in flags.items() for word in flag)]
    return ClientSettings(command, {"AIDER_OPENAI_API_KEY": to.key})


def _name(model: ChatModel) -> str:
    return f"openai/{model.name}"


def _metadata(to: ClientTarget) -> str:
    return as_json({_name(model): _described(model) for model in to.models})


def _described(model: ChatModel) -> Json:
    return {
        "max_input_tokens": model.context - model.output,
        "max_output_tokens": model.output,
        "supports_vision": model.sees_images,
        "litellm_provider": "openai",
        "mode": "chat",
    }


AGENT = Agent(
    connect,
    launch,
    program="aider",
    install="uv tool install --python 3.12 aider-chat",
    least_context=8192,
    appetite="sends whole files",
)
