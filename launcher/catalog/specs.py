"""Makes a model's launch spec, from its `cmd` or from its `model` or `hf`."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from launcher.backends.selection import BackendChoice
from launcher.catalog.entries import SLOT_FLAG, LaunchSpec
from launcher.catalog.weights import Weights
from launcher.config import argv
from launcher.config.macros import PORT
from launcher.config.schema import Model
from launcher.llama import arguments, detection
from launcher.llama.detection import Detection
from launcher.process import ports
from launcher.process.command import Command, script_text

# llama-swap has no other way to name a server that something else keeps running.
_IDLE_COMMAND = re.compile(r"(\S*sh -c )?\S*(sleep \w+|tail -f /dev/null)")


def from_cmd(model: Model) -> LaunchSpec:
    words = argv.split(model.cmd)
    idles = bool(_IDLE_COMMAND.fullmatch(" ".join(words)))
    detected = detection.detect(words, script_text(words[0]) if words else "")
    return LaunchSpec(
        _command(model, words, model.env),
        model.proxy or f"http://localhost:{PORT}",
        _check_endpoint(model, is_llama=detected is Detection.DIRECT),
        external_server=model.external_server or idles,
        rpc_servers=_rpc_servers(model, words),
        api_key=model.api_key,
        detection=detected,
    )


def from_parts(
    model_id: str, model: Model, choice: BackendChoice, weights: Weights, implied: Sequence[str]
) -> LaunchSpec:
    """`implied` has the flags that the model's `kind` and `context` stand for."""
    flags = [*implied, *map(os.path.expanduser, model.flags)]
    words = [choice.binary, "--host", "127.0.0.1", "--port", PORT]
    words += ("-m", str(weights.path)) if weights.path else ("-hf", model.hf)
    if weights.projector:
        words += "--mmproj", str(weights.projector)
    if not any(arguments.values(flags, "-a", "--alias")):
        words += "--alias", model_id
    pinned_by_flag = any(arguments.values(flags, "-dev", "--device"))
    if model.rpc:  # This must precede --device, which may name the remote devices.
        words += "--rpc", ",".join(model.rpc)
    rpc_servers = _rpc_servers(model, flags)
    devices = _with_remote_devices(model, choice) if rpc_servers else choice.devices
    if devices and not pinned_by_flag:
        words += "--device", ",".join(devices)
    pinned = pinned_by_flag or devices or choice.kind == "cpu"
    prefix = next(arguments.values(flags, "--api-prefix"), "")
    return LaunchSpec(
        _command(model, words + flags, choice.env),
        model.proxy or f"http://127.0.0.1:{PORT}{prefix}".rstrip("/"),
        _check_endpoint(model, is_llama=True),
        unpinned_gpus=None if pinned else choice.kind,
        rpc_servers=rpc_servers,
        api_key=model.api_key,
        detection=Detection.DIRECT,
    )


def slot_folder(spec: LaunchSpec, ours: Path) -> Path | None:
    """Returns where the server will write its slots, or None unless it runs on this host."""
    command = spec.command
    if not command.argv or ports.delegates(command) or spec.external_server:
        return None
    if own := _own_slot_folder(command):
        return Path(own).absolute()
    return ours if with_slot_flag(spec, ours) else None


def with_slot_flag(spec: LaunchSpec, folder: Path) -> LaunchSpec | None:
    return spec if _own_slot_folder(spec.command) else with_flags(spec, SLOT_FLAG, str(folder))


def without_slot_flag(command: Command, folder: Path) -> Command:
    has_ours = command.argv[-2:] == (SLOT_FLAG, str(folder))
    return replace(command, argv=command.argv[:-2]) if has_ours else command


def with_flags(spec: LaunchSpec, *flags: str) -> LaunchSpec | None:
    """Gives llama-server more flags. Returns None if there is no telling how to reach it."""
    argv = detection.with_flags(spec.command.argv, spec.detection, flags)
    return replace(spec, command=replace(spec.command, argv=argv)) if argv else None


def _own_slot_folder(command: Command) -> str:
    words = arguments.words(command.argv)
    return arguments.last(command.argv, SLOT_FLAG) or arguments.last(words, SLOT_FLAG)


def is_remote_device(name: str) -> bool:
    return name.upper().startswith("RPC")


def _with_remote_devices(model: Model, choice: BackendChoice) -> tuple[str, ...]:
    """Returns only the configured devices, since --device would exclude unnamed remote ones."""
    spelled = {name.lower(): name for name in choice.devices}
    return tuple(spelled.get(name.lower(), name) for name in model.devices)


def _rpc_servers(model: Model, words: Sequence[str]) -> tuple[str, ...]:
    # In a container, the names in a command may mean other hosts than they do here.
    own = detection.server_flags(words) if model.cmd else words
    written = (each for value in arguments.values(own, "--rpc") for each in value.split(","))
    return tuple(dict.fromkeys([*model.rpc, *written]))


def _command(model: Model, words: Sequence[str], env: Sequence[str]) -> Command:
    return Command(tuple(words), tuple(env), tuple(argv.split(model.cmd_stop)))


def _check_endpoint(model: Model, is_llama: bool) -> str | None:
    if model.check_endpoint.strip() == "none":
        # llama-server can be probed only once it is up, and would refuse requests until then.
        return "/health" if is_llama else None
    return "/" + model.check_endpoint.strip().lstrip("/")
