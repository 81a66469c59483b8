"""Finds out what a build can do, by serving a tiny model with it through a whole launcher."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from launcher.backends.selection import BackendChoice
from launcher.chat.types import Json
from launcher.errors import LauncherError
from launcher.setup import trial_model
from launcher.setup.diagnosis import Diagnosis

MODEL = "trial"
Ask = Callable[[str, bytes | None], Json]  # This requests a route of the private launcher.
_PARAMETERS = {"type": "object", "properties": {"state": {"type": "string"}}, "required": ["state"]}
_FUNCTION = {"name": trial_model.TOOL, "description": "Reports.", "parameters": _PARAMETERS}
_LONG_PROMPT = " ".join(map(str, range(100)))  # Each of its characters is a token.
_ANOTHER = "Use another build; 'llama-launcher backend list' shows them"


def config_for(choice: BackendChoice, folder: Path) -> Json:
    """Writes the model into `folder`, and returns the config that serves it."""
    trial_model.write(file := folder / "trial.gguf")
    # These variables are flags for the user's own models.
    env = [it for it in choice.env if not it.startswith("LLAMA_")]
    model = {"model": str(file), "flags": "--jinja -c 2048 -np 1 -t 1 --no-warmup"}
    return {
        "backends": {MODEL: {"binary": choice.binary, "env": env, "kind": choice.kind}},
        "models": {MODEL: model | {"backend": MODEL, "devices": [*choice.devices]}},
        "promptCache": {"minTokens": 64},
    }


def run(choice: BackendChoice, topic: str, ask: Ask) -> Iterator[Diagnosis]:
    """An error means that the build cannot serve."""
    gpus = (f"{it.device.name} ({it.device.description})" for it in choice.gpus)
    where = "the CPU" if choice.kind == "cpu" else ", ".join(gpus)
    if fault := _fault(_answers, ask):
        hint = "If a loaded model fills the GPU, unload it and try again. Or use another build"
        yield Diagnosis("error", topic, f"it does not answer on {where}: {fault}", hint)
        return
    yield Diagnosis("ok", topic, f"it answers on {where}")
    for name, step in (("the probe", _is_probed), ("a tool call", _calls)):
        if fault := _fault(step, ask):
            yield Diagnosis("error", topic, f"{name} fails: {fault}", _ANOTHER)
        else:
            yield Diagnosis("ok", topic, f"{name} works")
    if fault := _fault(_restores, ask):
        hint = f"It can serve, but prefills each prompt again after a swap. {_ANOTHER}"
        yield Diagnosis("warning", topic, f"saving and restoring a prompt fails: {fault}", hint)
    else:
        yield Diagnosis("ok", topic, "saving and restoring a prompt works")


def _fault(step: Callable[[Ask], str], ask: Ask) -> str:
    try:
        return step(ask)
    except LauncherError as error:
        return str(error)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        return f"its reply has a shape that this release does not know ({error!r})"


def _answers(ask: Ask) -> str:
    said = _chat(ask, "Hello", max_tokens=1)["choices"][0]["message"]["content"]
    return "" if said == trial_model.WORD else f"it said {said!a}, not {trial_model.WORD!a}"


def _is_probed(ask: Ask) -> str:
    return "" if ask(f"/api/probe/{MODEL}", None)["probed"] else "it renders no sample"


def _calls(ask: Ask) -> str:
    reply = _chat(ask, "Report.", tools=[{"type": "function", "function": _FUNCTION}])
    message = reply["choices"][0]["message"]
    functions = [it["function"] for it in message.get("tool_calls") or ()]
    calls = [(it["name"], json.loads(it["arguments"])) for it in functions]
    return "" if calls == [(trial_model.TOOL, trial_model.ARGUMENTS)] else f"it gave {message!a}"


def _restores(ask: Ask) -> str:
    """The server is stopped in between, so only a saved file can have kept the prompt."""
    _chat(ask, _LONG_PROMPT, max_tokens=1)
    ask("/api/models/unload", b"")
    reply = _chat(ask, _LONG_PROMPT + " and on", max_tokens=1)
    if reply["choices"][0]["message"]["content"] != trial_model.WORD:
        return "the answer changed"
    reused = reply["timings"]["cache_n"]
    return "" if reused >= len(_LONG_PROMPT) else f"only {reused} tokens were reused"


def _chat(ask: Ask, text: str, **fields: Any) -> Json:
    messages = [{"role": "user", "content": text}]
    request = {"model": MODEL, "messages": messages, "temperature": 0, "max_tokens": 32, **fields}
    return ask("/v1/chat/completions", json.dumps(request).encode())
