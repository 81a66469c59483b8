"""Says what a launch really got: its context, and its layers on each device.

Short of memory, llama-server shrinks the context or moves layers to the CPU, and starts as usual.
"""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from launcher.backends import trial_load
from launcher.backends.inspector import Inspector
from launcher.catalog import flag_checks
from launcher.catalog.entries import Entry
from launcher.host import gpus
from launcher.llama import detection
from launcher.llama.load_log import LoadLog
from launcher.llama.settings import ServerSettings
from launcher.process.command import Command
from launcher.quantities import size_text
from launcher.system.environment import environment_with

CPU = "CPU"
_WORTH_KEEPING = re.compile(r"fit|error|fail|abort|assert| [WE] ", re.IGNORECASE)


@dataclass(frozen=True)
class Placement:
    layers: Mapping[str, int] = field(default_factory=dict)  # It is empty if that is not known.
    loss: str = ""  # This says what it got less of than it asked for.
    missing: int = 0  # This many more bytes of GPU memory would have avoided that.
    needed: int = 0


@dataclass(frozen=True)
class Preparation:
    command: Command
    has_gpus: bool | None = None
    is_louder: bool = False
    log: LoadLog = field(default_factory=LoadLog)

    def watch(self, line: str) -> bool:
        """Tells whether to keep a line. The trial loads that we made visible fill thousands."""
        self.log.feed(line)
        return not (self.is_louder and self.log.is_fitting) or bool(_WORTH_KEEPING.search(line))


def prepare(entry: Entry, command: Command, inspector: Inspector) -> Preparation:
    """Has a build with a GPU log where it puts the model, which newer ones do not. It blocks."""
    if (build := flag_checks.build_of(entry)) is None:
        return Preparation(command)
    ask = functools.partial(inspector.listing, build.argv[0], build.env, build.argv[1:])
    if not ((listing := ask()).gpus or listing.failure) and entry.config.cmd and gpus.read():
        inspector.forget_failures()  # At boot, the driver may have come after the build was asked.
        listing = ask()
    if not (listing.gpus or listing.failure or entry.spec.rpc_servers):
        return Preparation(command, has_gpus=False)
    variable = _louder(build)
    settings = detection.server_flags(command.argv)
    is_chosen = {"-lv", "--verbosity", "--log-verbosity", "-v", "--verbose"} & {*settings}
    if not variable or is_chosen or variable.partition("=")[0] in command.environment():
        return Preparation(command)
    return Preparation(replace(command, env=(*command.env, variable)), is_louder=True)


@functools.lru_cache(64)
def _louder(build: flag_checks.ServerBuild) -> str:
    """Returns the NAME=value under which a build logs its loads, or nothing if it always does.

    Builds disagree on what each level means, and the loudest shows the prompts. So the first level
    that is enough is found by trying.
    """
    if name := flag_checks.variable_for(build, "--log-verbosity"):
        for variable in ("", f"{name}=4"):
            environment = environment_with([*build.env, *filter(None, [variable])])
            if trial_load.is_logged_in_full(build.argv, environment):
                return variable
    return ""


def of(entry: Entry, prepared: Preparation, settings: ServerSettings, context: int) -> Placement:
    file, log, has_gpus = entry.outlook.file, prepared.log, prepared.has_gpus
    is_on_cpu = has_gpus is False or log.has_no_gpu or (log.is_known and not log.gpu_weights)
    total = log.layers or (file.number("block_count") + 1 if file else 0)
    layers = {CPU: total} if is_on_cpu and total else _layers(log)
    asked_layers, losses = settings.gpu_layers, []

    wanted = settings.expected_context(file.trained_context if file else log.wanted_context)
    if context < wanted and not settings.number(0, "-c", "--ctx-size"):
        losses.append(f"its context is {context:,} of {wanted:,} tokens")
    if log.missing and asked_layers in ("", "auto", "-1"):
        if layers.get(CPU):
            losses.append(f"{layers[CPU]} of its {total} layers run on the CPU")
        if log.split_layers:
            losses.append(f"parts of {log.split_layers} layers run on the CPU")
    if losses:
        lack = f"{size_text(log.missing)} of GPU memory" if log.missing else "memory"
        return Placement(
            layers, f"{' and '.join(losses)}, for lack of {lack}", log.missing, log.needed
        )

    wants_a_gpu = (
        asked_layers not in ("", "0", "auto", "-1")
        if entry.config.cmd
        else entry.backend != "cpu" and asked_layers != "0"
    )
    if is_on_cpu and wants_a_gpu and settings.value("-dev", "--device") != "none":
        asking = f"-ngl {asked_layers}" if entry.config.cmd else "its backend"
        return Placement(layers, f"it runs on the CPU, although {asking} asks for a GPU")
    return Placement(layers)


def _layers(log: LoadLog) -> dict[str, int]:
    """Unless --fit has moved layers, the log gives only each GPU's share of the weights."""
    weights = log.gpu_weights
    if not (log.layers and weights):
        return {}
    on_gpus = log.fitted
    if sum(on_gpus.values()) != log.offloaded:
        on_gpus, left, size_left = {}, log.offloaded, sum(weights.values())
        for device, size in weights.items():
            on_gpus[device] = round(left * size / size_left)
            left, size_left = left - on_gpus[device], size_left - size
    counted = {**on_gpus, CPU: log.layers - log.offloaded}
    return {device: count for device, count in counted.items() if count}
