"""`doctor` checks that this machine can run the config, and says how to fix each problem."""

import contextlib
import json
import ssl
from argparse import Namespace
from collections.abc import Iterator
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path

from launcher.backends.inspector import Inspector
from launcher.catalog.entries import Catalog
from launcher.catalog.reader import CatalogReader
from launcher.cli import diagnoses, trials
from launcher.config.files import Source
from launcher.config.problems import ConfigError
from launcher.memory.footprints import FootprintStore
from launcher.memory.pools import Pools
from launcher.process.command import script_text
from launcher.prompt_cache.tuning import FindingsStore
from launcher.setup import build_checks, host_checks, model_checks
from launcher.setup.diagnosis import Diagnosis
from launcher.system import paths
from launcher.system.logs import Masker


def run(arguments: Namespace) -> int:
    mask, findings = Masker(), []
    for diagnosis in _examine(arguments, mask):
        findings.append(diagnosis := diagnosis._replace(text=mask(diagnosis.text)))
        if not arguments.json:
            diagnoses.show(diagnosis)
    if arguments.json:
        print(json.dumps({"findings": [*map(_as_json, findings)]}, indent=2))
    return int(any(diagnosis.level == "error" for diagnosis in findings))


def _as_json(diagnosis: Diagnosis) -> dict[str, str]:
    """Scripts read the hint under the name `mend`."""
    return dict(zip(("level", "topic", "text", "mend"), diagnosis, strict=True))


def _examine(arguments: Namespace, mask: Masker) -> Iterator[Diagnosis]:
    reader = CatalogReader(Source(arguments.config, arguments.config_dir))
    try:
        catalog = reader.read()
    except ConfigError as error:
        yield from (_of_the_config("error", line) for line in str(error).splitlines())
        return
    mask.learn(catalog.secrets)
    yield Diagnosis("ok", "config", f"it has {len(catalog.entries)} models")
    yield from (
        _of_the_config("warning", str(it)) for it in catalog.warnings if not it.is_host_specific
    )
    for path, why in reader.folders.last_scan.skipped.items():
        yield Diagnosis("warning", "library", f"{str(path)!a} is not served: {why}")
    yield from host_checks.of_builds(catalog.config, reader.inspector)
    yield from build_checks.of_held_back(catalog.builds)
    host, port = arguments.listen
    is_running = _is_running(host, port)
    yield from _of_self_checks(catalog, reader.inspector, is_running)
    yield from host_checks.of_devices(Path("/dev"))
    yield from host_checks.of_gpu_memory()
    pools, measured = Pools(), FootprintStore(paths.cache_dir() / "footprints")
    for entry in catalog.entries.values():
        yield from model_checks.of_model(entry, pools, measured)
        yield from model_checks.of_prompt_cache(entry, FindingsStore(paths.cache_dir() / "slots"))
    yield from host_checks.of_ports(catalog, host, port, is_running)
    yield from host_checks.of_space(catalog)


def _of_self_checks(
    catalog: Catalog, inspector: Inspector, is_running: bool
) -> Iterator[Diagnosis]:
    for choice in build_checks.in_use(catalog, inspector):
        # A script's container may not see the tiny model, and a loaded model may fill the GPU.
        is_unsure = script_text(choice.binary) or (is_running and choice.kind != "cpu")
        for it in trials.check(choice):
            yield it._replace(level="warning") if is_unsure and it.level == "error" else it


def _of_the_config(level: str, problem: str) -> Diagnosis:
    text, _, hint = problem.partition("; ")
    hint = hint[:1].upper() + hint[1:] or "Fix that line; docs/configuration.md has every key"
    return Diagnosis("error" if level == "error" else "warning", "config", text, hint)


def _is_running(host: str, port: int) -> bool:
    """Tells whether a launcher answers, with or without TLS. llama-swap sends no `Server`."""
    unchecked = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Nothing secret is sent.
    unchecked.check_hostname, unchecked.verify_mode = False, ssl.CERT_NONE
    for connection in (
        HTTPConnection(host or "127.0.0.1", port, timeout=2),
        HTTPSConnection(host or "127.0.0.1", port, timeout=2, context=unchecked),
    ):
        with contextlib.closing(connection), contextlib.suppress(OSError, HTTPException):
            connection.request("GET", "/health")
            return connection.getresponse().headers["Server"] == "llama-launcher"
    return False
