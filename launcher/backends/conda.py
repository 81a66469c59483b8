"""Installs conda-forge's llama.cpp into a folder of its own. It needs py-rattler, not conda."""

import shutil
from collections.abc import Callable
from pathlib import Path

import rattler
from rattler import RepoDataRecord
from rattler.exceptions import SolverError

from launcher.backends.records import folder, mark_of
from launcher.backends.releases import NotOfferedError
from launcher.errors import LauncherError
from launcher.system import paths

CHANNEL = "conda-forge"
PACKAGE = "llama.cpp"
_VARIANTS = {"metal": ("mps", "metal")}


async def install(kind: str, number: int | None, report: Callable[[str], None]) -> str:
    """Installs the build with this number, or else the newest, and returns its name."""
    try:
        records = await _resolve(kind, number, report)
        chosen = next(record for record in records if record.name.normalized == PACKAGE)
        prefix = folder() / f"{kind}-{chosen.version}"
        if not mark_of(prefix.name):
            megabytes = sum(record.size or 0 for record in records) / 1e6
            report(
                f"Installing build {chosen.version}: {len(records)} packages, {megabytes:.0f} MB"
            )
            shutil.rmtree(prefix, ignore_errors=True)
            await _unpack(records, chosen, prefix)
    except LauncherError:
        raise
    except Exception as error:  # py-rattler's errors share no base class.
        raise LauncherError(f"cannot install from {CHANNEL}: {error}") from error
    return prefix.name


async def _unpack(records: list[RepoDataRecord], own: RepoDataRecord, prefix: Path) -> None:
    """Links the large dependencies from the cache, and copies llama.cpp's own files.

    Saved prompts know a build by its files' ctimes. With hard links those would change whenever
    the same package was installed or removed elsewhere, or the cache was deleted.
    """
    cache = paths.cache_dir() / "packages"
    await rattler.install([it for it in records if it is not own], prefix, cache_dir=cache)
    copying = rattler.Config.from_toml("allow-hard-links = false")
    await rattler.install(records, prefix, cache_dir=cache, config=copying)


async def _resolve(
    kind: str, number: int | None, report: Callable[[str], None]
) -> list[RepoDataRecord]:
    report(f"Looking for a {kind} build of {PACKAGE} on {CHANNEL}")
    gateway = rattler.Gateway(cache_dir=paths.cache_dir() / "repodata")
    platform = rattler.Subdir.current()
    found = await gateway.query([CHANNEL], [platform], [PACKAGE], recursive=False)
    offered = [record for records in found for record in records if _serves(record, kind)]
    numbers = sorted({record.version for record in offered})
    matching = [it for it in offered if number is None or str(it.version) == str(number)]
    if not matching:
        newest = ", ".join(map(str, numbers[-8:]))
        others = f" numbered {number} (its newest: {newest})" if numbers else ""
        raise NotOfferedError(f"{CHANNEL} has no {kind} build{others} for {platform}")

    # The newest of each variant is tried, since one for a newer CUDA may not suit this driver.
    by_age = sorted(matching, key=lambda record: (record.version, record.build_number))
    variants = {str(record.build).partition("_h")[0]: record for record in by_age}
    ranked = sorted(variants.items(), key=lambda it: (it[0].startswith(kind), it[1].version, it[0]))
    failure = None
    for _, record in reversed(ranked):
        try:
            return await rattler.solve(
                [CHANNEL],
                [f"{PACKAGE} =={record.version} {record.build}"],
                gateway=gateway,
                virtual_packages=rattler.VirtualPackage.detect(),
            )
        except SolverError as error:
            failure = error
    reason = "no NVIDIA driver, or one too old" if "__cuda" in str(failure) else str(failure)
    raise NotOfferedError(f"no {kind} build on {CHANNEL} suits this machine ({reason})")


def _serves(record: RepoDataRecord, kind: str) -> bool:
    variant = str(record.build)
    if kind == "vulkan" and variant.startswith("cpu"):  # Later CPU builds include Vulkan.
        return any(need.startswith("libvulkan-loader") for need in record.depends)
    return variant.startswith(_VARIANTS.get(kind, kind))
