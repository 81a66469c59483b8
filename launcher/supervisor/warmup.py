"""Finds out what a server that has just come up is, and what its template needs."""

import asyncio
import contextlib
import logging
from dataclasses import dataclass, field, replace
from pathlib import Path

import aiohttp
from yarl import URL

from launcher.chat.types import Json
from launcher.fixups import probe
from launcher.fixups.base import ModelTraits
from launcher.fixups.sample import Rendering
from launcher.llama import arguments, verdicts
from launcher.llama.client import KeyRefusedError, LlamaClient, StillLoadingError
from launcher.llama.settings import ServerSettings
from launcher.process import server
from launcher.process.command import Command
from launcher.prompt_cache import identity
from launcher.prompt_cache.identity import Loaded
from launcher.system import paths

PARALLEL_RENDERS = 4  # llama-server has at least this many HTTP threads.
_FOREIGN = "%s: is not llama-server, so its requests go through untouched"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LlamaServer:
    """Holds what is known of a server that has been recognised as llama-server."""

    client: LlamaClient
    traits: ModelTraits
    slots: int  # It may be sent this many requests at once.
    total_slots: int
    context: int  # One request may have this many tokens.
    keeps_raw_reasoning: bool  # The user has asked for reasoning to stay in the answer.
    loaded: Loaded
    settings: ServerSettings
    media_marker: str  # This stands for an image or a sound in a rendered prompt.
    verdict: probe.Verdict = field(default_factory=probe.Verdict)
    probed: bool = False
    # The probe could not show the need for these fixups.
    learned: set[str] = field(default_factory=set)

    @property
    def shared_context(self) -> int:
        return self.settings.shared_context(self.total_slots, self.context)


async def recognise(
    client: LlamaClient,
    name: str,
    command: Command,
    store: verdicts.VerdictStore,
    root_pid: int = 0,
) -> LlamaServer | None:
    try:
        props = await _loaded_props(client)
    except KeyRefusedError:
        hint = "give it as the model's apiKey"
        log.warning("%s: /props wants a key, so no request can be repaired; %s", name, hint)
        return None
    if props is None:
        log.info(_FOREIGN, name)
        return None
    total_slots = props["total_slots"] if isinstance(props["total_slots"], int) else 0
    traits = traits_of(props)
    slots = total_slots if _renders_in_parallel(traits) else 1
    loaded = await asyncio.to_thread(_inspect, props, root_pid, URL(client.url).port or 0)
    process = loaded.process
    argv = process.argv if process else command.argv
    environment = process.environment if process else command.environment()
    reasoning_format = arguments.last(argv, "--reasoning-format")
    reasoning_format = reasoning_format or environment.get("LLAMA_ARG_THINK", "")
    keeps_raw = reasoning_format in ("none", "deepseek-legacy")
    in_effect = await asyncio.to_thread(_settings, command, process)
    context, marker = traits.context, _media_marker(props)
    llama = LlamaServer(
        client, traits, slots, total_slots, context, keeps_raw, loaded, in_effect, marker
    )
    settings = arguments.template_settings(argv, environment) + arguments.preset_stamps(environment)
    key = verdicts.key_for(props, settings + _binary_versions(command, process))
    verdict = store.get(key)
    if verdict is None:
        try:
            verdict = await run_probe(client, traits)
        except (aiohttp.ClientError, TimeoutError) as error:
            if "build_info" not in props:  # TabbyAPI, for one, imitates /props and no more.
                log.info(_FOREIGN, name)
                return None
            log.warning("%s: cannot probe its template: %r", name, error)
            return llama
        store.put(key, verdict)
        log.info("%s: its template needs %s", name, ", ".join(verdict.fixups) or "no fixup")
    traits = replace(traits, refused_efforts=verdict.refused_efforts)
    return replace(llama, traits=traits, verdict=verdict, probed=True)


def traits_of(props: Json) -> ModelTraits:
    templates = (props.get(name) or "" for name in ("chat_template", "chat_template_tool_use"))
    modalities = props.get("modalities") or {}
    return ModelTraits(
        "".join(templates),
        modalities,
        context=(props.get("default_generation_settings") or {}).get("n_ctx") or 0,
        media_marker=_media_marker(props) if any(modalities.values()) else "",
    )


def _media_marker(props: Json) -> str:
    return str(props.get("media_marker") or "<__media__>")


async def run_probe(client: LlamaClient, traits: ModelTraits) -> probe.Verdict:
    turns = asyncio.Semaphore(PARALLEL_RENDERS if _renders_in_parallel(traits) else 1)

    async def render(request: Json) -> Rendering:
        async with turns:
            return await client.render(request)

    dialogue = probe.run(traits)
    try:
        requests = next(dialogue)
        while True:
            requests = dialogue.send(await asyncio.gather(*map(render, requests)))
    except StopIteration as done:
        verdict: probe.Verdict = done.value
        return verdict


def _renders_in_parallel(traits: ModelTraits) -> bool:
    """llama-server's `{% filter %}` is not thread-safe: two renders at once fail, or crash it."""
    return "endfilter" not in traits.template


async def _loaded_props(client: LlamaClient) -> Json | None:
    while True:
        try:
            return await client.props()
        except StillLoadingError:
            await asyncio.sleep(0.1)


def _inspect(props: Json, root_pid: int, port: int) -> Loaded:
    build, model_path = (str(props.get(name) or "") for name in ("build_info", "model_path"))
    process = server.find(root_pid, port, model_path) if root_pid else None
    return Loaded(process, build, model_path, any((props.get("modalities") or {}).values()))


def _settings(command: Command, process: server.ServerProcess | None) -> ServerSettings:
    with contextlib.suppress(OSError):
        if process:
            return ServerSettings(identity.flags_of(process))
    return ServerSettings(arguments.in_effect(arguments.words(command.argv), command.environment()))


def _binary_versions(command: Command, process: server.ServerProcess | None) -> list[str]:
    """Some builds report no version, so a rebuilt one is told by its files."""
    if process:
        return [paths.version(it) for it in process.binaries]
    with contextlib.suppress(OSError):
        return [paths.version(Path(command.executable() or "").stat())]
    return []
