"""Checks the machine's builds, devices, ports and disk space for `doctor`."""

import errno
import grp
import os
import socket
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import urlsplit

from launcher.backends import builds
from launcher.backends.inspector import Inspector
from launcher.backends.selection import BackendSelector
from launcher.catalog import preflight
from launcher.catalog.entries import Catalog
from launcher.config.loader import Config
from launcher.host import gpus, ram
from launcher.llama import arguments, detection
from launcher.process import ports
from launcher.prompt_cache import files
from launcher.quantities import GIB, size_text
from launcher.setup.diagnosis import Diagnosis
from launcher.system import paths
from launcher.system.http_client import is_loopback

_PAGE = 4096
_DEVICE_NODES = ("dri/renderD*", "kfd", "nvidiactl", "nvidia[0-9]*", "nvidia-uvm")


def of_builds(config: Config, inspector: Inspector) -> Iterator[Diagnosis]:
    found = builds.discover(config)
    selector = BackendSelector(found, config.settings.backends, inspector)
    for build in found:
        if not build.exists:
            text = f"{build.binary} is missing or not executable"
            mend = f"Fix backends.{build.name}.binary"
            mend = mend if build.configured else f"Run 'llama-launcher backend remove {build.name}'"
            yield Diagnosis("error", "builds", text, mend)
        elif (listing := selector.listing(build)).failure:
            hint = (
                "Run it by hand to see what it lacks, or 'llama-launcher backend install' another"
            )
            yield Diagnosis("warning", "builds", f"{build.binary}: {listing}", hint)
        elif build.kind not in (None, "cpu") and not listing.of_kind(build.kind):
            text = f"{build.binary} is for {build.kind}, but shows {listing}"
            yield Diagnosis("warning", "builds", text, f"Install or load the {build.kind} driver")
        else:
            yield Diagnosis("ok", "builds", f"{build.binary} shows {listing}")


def of_devices(dev: Path, may_use: Callable[[Path], bool] | None = None) -> Iterator[Diagnosis]:
    may_use = may_use or (lambda node: os.access(node, os.R_OK | os.W_OK))
    nodes = [node for pattern in _DEVICE_NODES for node in sorted(dev.glob(pattern))]
    for node in nodes:
        if may_use(node):
            yield Diagnosis("ok", "devices", f"{node} can be used")
            continue
        group = next(
            (it.gr_name for it in grp.getgrall() if it.gr_gid == node.stat().st_gid), "root"
        )
        hint = f"Run 'sudo usermod -aG {group} $USER', and log in again"
        hint = "Give it the group render, by a udev rule" if group == "root" else hint
        yield Diagnosis("warning", "devices", f"{node} cannot be opened by this user", hint)
    if (dev / "nvidiactl") in nodes and (dev / "nvidia-uvm") not in nodes:
        text = "CUDA needs /dev/nvidia-uvm, which a service may not make for itself"
        yield Diagnosis("warning", "devices", text, "Run 'sudo nvidia-modprobe -c0 -u'")
    if not nodes:
        yield Diagnosis("ok", "devices", f"there is no GPU under {dev}")


def of_gpu_memory() -> Iterator[Diagnosis]:
    """An APU may borrow only half of the RAM by default, whatever is free."""
    cards, total = gpus.read(), ram.read().total
    for card in (it for it in cards if it.borrowable):
        text = f"{card.name} can use {size_text(card.memory_total)}, of which"
        text += f" {size_text(card.borrowable)} is borrowed from the {size_text(total)} of RAM"
        most = (total - max(total // 16, 4 * GIB)) // GIB
        if (
            card.borrowable > 0.75 * total
            or most * GIB <= card.borrowable
            or not all(it.is_unified for it in cards)
        ):
            yield Diagnosis("ok", "devices", text)
            continue
        # AMD's own package of the driver has a module of another name.
        module = "amdttm" if (gpus.ROOT / "sys/module/amdttm").exists() else "ttm"
        setting = f"{module}.pages_limit={most * GIB // _PAGE}"
        hint = (
            f"To let it borrow {most} GiB, add {setting} to the kernel's command line, and reboot"
        )
        yield Diagnosis("warning", "devices", text, hint)


def of_ports(catalog: Catalog, host: str, port: int, is_running: bool) -> Iterator[Diagnosis]:
    """Checks the ports. `is_running` says that a launcher answers at this address."""
    if is_running:
        yield Diagnosis("ok", "ports", f"a launcher is running on port {port}")
    elif trouble := _cannot_bind(host, port):
        hint = f"Pass another -listen, or stop what 'ss -ltnp sport = :{port}' shows"
        yield Diagnosis("error", "ports", f"cannot listen on {host}:{port}: {trouble}", hint)
    else:
        yield Diagnosis("ok", "ports", f"{host}:{port} is free")
    # A running launcher may have its keys from a systemd credential.
    if not (is_loopback(host) or catalog.keyring.keys or is_running):
        text = "it would be open to the network with no key"
        yield Diagnosis("warning", "ports", text, "Set apiKeys, or listen on 127.0.0.1")
    for entry in catalog.entries.values():
        spec = entry.spec.on_port(entry.port)
        parts = urlsplit(spec.proxy)
        if spec.external_server or not ports.is_local(parts.hostname or ""):
            continue
        listens = arguments.number(detection.server_flags(spec.command.argv), "--port")
        if listens and parts.port and listens != parts.port:
            text = f"{entry.id}: it listens on port {listens}, but its proxy has {parts.port}"
            yield Diagnosis("error", "ports", text, "Remove 'proxy', and write --port ${PORT}")
        if entry.port:
            continue
        is_taken = not is_running and ports.is_answering(parts.hostname or "", parts.port or 80)
        if is_taken or parts.port == port:
            hint = "Use ${PORT}, or set 'externalServer: true' if that is meant to answer for it"
            yield Diagnosis("error", "ports", f"{entry.id}: its port {parts.port} is taken", hint)


def of_space(catalog: Catalog) -> Iterator[Diagnosis]:
    needed = {paths.cache_dir(): "XDG_CACHE_HOME", paths.state_dir(): "XDG_STATE_HOME"}
    keeps_prompts = any(entry.spec.slot_folder for entry in catalog.entries.values())
    needed |= {catalog.prompt_folder: "promptCache.path"} if keeps_prompts else {}
    unwritable = [folder for folder in needed if not preflight.is_writable(folder / "file")]
    for folder in unwritable:
        hint = f"Make it this user's, or point {needed[folder]} elsewhere"
        yield Diagnosis("warning", "space", f"{folder} cannot be written", hint)
    if not keeps_prompts or catalog.prompt_folder in unwritable:
        return
    folder, wanted = catalog.prompt_folder, catalog.settings.prompt_cache.max_size
    room = files.Files(folder, wanted).room()
    text = f"{folder} has room for {max(room, 0) / GIB:.1f} GiB of prompts"
    if room < wanted:
        hint = "Free some space, lower promptCache.maxSize, or set promptCache.path"
        yield Diagnosis("warning", "space", f"{text}, and maxSize is {wanted / GIB:.1f} GiB", hint)
    else:
        yield Diagnosis("ok", "space", text)


def _cannot_bind(host: str, port: int) -> str | None:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        return "it is in use" if error.errno == errno.EADDRINUSE else str(error.strerror)
    return None
