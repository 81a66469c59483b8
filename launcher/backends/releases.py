"""Finds a build among the GitHub releases of llama.cpp, or for ROCm those of AMD's Lemonade."""

import os
import platform
import re
import sys
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeVar
from urllib.parse import unquote, urlsplit

import httpx2
import msgspec

from launcher.backends import machine
from launcher.errors import LauncherError

API_VARIABLE = "LLAMA_LAUNCHER_GITHUB_API"
_LLAMA_CPP, _LEMONADE = "ggml-org/llama.cpp", "lemonade-sdk/llamacpp-rocm"
_ARCHITECTURES = {"x86_64": "x64", "aarch64": "arm64", "arm64": "arm64"}
_VARIANTS = {
    ("linux", "cpu"): "ubuntu",
    ("linux", "vulkan"): "ubuntu-vulkan",
    ("linux", "sycl"): "ubuntu-sycl-fp16",
    ("darwin", "cpu"): "macos",
    ("darwin", "metal"): "macos",
}
_DOWNLOAD_PATH = re.compile(r"/([\w.-]+/[\w.-]+)/releases/download/([^/]+)/([^/]+)")
_LOOKED_AT = 30  # A release may hold no builds, or its upload may still be under way.
T = TypeVar("T")


class NotOfferedError(LauncherError):
    pass


class Asset(msgspec.Struct, frozen=True):
    name: str
    browser_download_url: str
    size: int = 0
    digest: str | None = None  # GitHub gives none for older files.
    state: str = "uploaded"

    @property
    def sha256(self) -> str:
        found = re.fullmatch(r"sha256:([0-9a-f]{64})", self.digest or "")
        return found[1] if found else ""


class _Release(msgspec.Struct):
    assets: list[Asset]


class Publisher(NamedTuple):
    repository: str
    variant: str  # This follows the build's number in a file's name.


def publisher_of(kind: str, environment: Mapping[str, str]) -> Publisher:
    architecture = _ARCHITECTURES.get(platform.machine(), platform.machine())
    if variant := _VARIANTS.get((sys.platform, kind)):
        return Publisher(_LLAMA_CPP, f"bin-{variant}-{architecture}")
    if (sys.platform, kind) != ("linux", "rocm"):
        raise NotOfferedError(f"{_LLAMA_CPP} has no {kind} build that is known to suit this system")
    if not (target := machine.gfx_target(environment)):
        raise NotOfferedError("no AMD GPU shows under /sys/class/kfd, so no ROCm build is chosen")
    family = machine.rocm_family(target) or target
    return Publisher(_LEMONADE, f"ubuntu-rocm-{family}-{architecture}")


def find(publisher: Publisher, number: int | None) -> tuple[int, Asset]:
    """Returns the build with this number, or else the newest, with its number."""
    route = f"/repos/{publisher.repository}/releases"
    if number:
        releases = [*filter(None, [_ask(f"{route}/tags/b{number}", _Release)])]
    else:
        releases = _ask(f"{route}?per_page={_LOOKED_AT}", list[_Release]) or []
    if found := max(_builds_in(releases, publisher), key=lambda it: it[0], default=None):
        return found
    wanted = f"llama-b{number or 'N'}-{publisher.variant}"
    raise NotOfferedError(f"{publisher.repository} has no {wanted} among its releases")


def asset_at(url: str) -> Asset | None:
    """Returns GitHub's description of a release's file, or None if the URL is of something else."""
    parts = urlsplit(url)
    path = _DOWNLOAD_PATH.fullmatch(parts.path)
    if not path or parts.netloc not in ("github.com", urlsplit(_api()).netloc):
        return None
    release = _ask(f"/repos/{path[1]}/releases/tags/{path[2]}", _Release)
    for asset in release.assets if release else ():
        if asset.name == unquote(path[3]):
            return asset
    raise LauncherError(f"the release {path[2]} of {path[1]} has no {unquote(path[3])}")


def _builds_in(releases: list[_Release], publisher: Publisher) -> Iterator[tuple[int, Asset]]:
    pattern = re.compile(rf"llama-b([0-9]+)-{re.escape(publisher.variant)}\.(tar\.[gx]z|zip)")
    for asset in (it for release in releases for it in release.assets):
        if (named := pattern.fullmatch(asset.name)) and asset.state == "uploaded":
            yield int(named[1]), asset


def _api() -> str:
    return (os.environ.get(API_VARIABLE) or "https://api.github.com").rstrip("/")


def _ask(route: str, kind: type[T]) -> T | None:
    url, headers = _api() + route, {"Accept": "application/vnd.github+json"}
    try:
        reply = httpx2.get(url, headers=headers, follow_redirects=True, timeout=30)
        if reply.status_code == 200:
            return msgspec.json.decode(reply.content, type=kind)
    except (httpx2.HTTPError, httpx2.InvalidURL, msgspec.DecodeError) as error:
        cause = str(error) or type(error).__name__
    else:
        if reply.status_code == 404:
            return None
        is_limited = reply.status_code in (403, 429)
        cause = f"HTTP {reply.status_code}" + is_limited * ", as when its hourly limit is reached"
    raise LauncherError(
        f"cannot read {url} ({cause}). Try later, or give -from FILE, or -from URL -sha256 SUM"
    )
