"""`doctor`: checks that this box can run the config, and says how to mend what it cannot."""

import contextlib
import json
import os
import ssl
from argparse import Namespace
from collections.abc import Iterator
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path

from rich.console import Console
from rich.text import Text

from launcher.backends.builds import Inspector
from launcher.catalog import builder
from launcher.config import loader
from launcher.config.files import Source
from launcher.config.problems import ConfigError
from launcher.memory.footprints import FootprintStore
from launcher.memory.pools import Pools
from launcher.setup import box_checks, model_checks
from launcher.setup.findings import Diagnosis
from launcher.system import paths
from launcher.system.logs import Masker

_COLOURS = {"ok": "green", "warning": "yellow", "error": "red"}


def run(arguments: Namespace) -> int:
    mask, console, findings = Masker(), Console(soft_wrap=True), []
    for finding in _examine(arguments, mask):
        findings.append(finding := finding._replace(text=mask(finding.text)))
        if not arguments.json:
            level = f"{finding.level:8}", _COLOURS[finding.level]
            console.print(Text.assemble(level, (f"{finding.topic}: ", "bold"), finding.text))
            if finding.mend:
                console.print(Text(f"{'':8}{finding.mend}"))
    if arguments.json:
        print(json.dumps({"findings": [finding._asdict() for finding in findings]}, indent=2))
    return int(any(finding.level == "error" for finding in findings))


def _examine(arguments: Namespace, mask: Masker) -> Iterator[Diagnosis]:
    inspector = Inspector()
    try:
        config = loader.load(Source(arguments.config, arguments.config_dir), os.environ)
        catalog = builder.build(config, inspector)
    except ConfigError as error:
        yield from (_of_the_config("error", line) for line in str(error).splitlines())
        return
    mask.learn(catalog.secrets)
    yield Diagnosis("ok", "config", f"it has {len(catalog.entries)} models")
    yield from (
        _of_the_config("warning", str(it)) for it in catalog.warnings if not it.is_host_specific
    )
    yield from box_checks.of_builds(config, inspector)
    yield from box_checks.of_devices(Path("/dev"))
    pools, measured = Pools(), FootprintStore(paths.cache_dir() / "footprints")
    for entry in catalog.entries.values():
        yield from model_checks.of_model(entry, pools, measured)
    host, port = arguments.listen
    yield from box_checks.of_ports(catalog, host, port, _is_running(host, port))
    yield from box_checks.of_space(catalog)


def _of_the_config(level: str, problem: str) -> Diagnosis:
    text, _, mend = problem.partition("; ")
    mend = mend[:1].upper() + mend[1:] or "Mend that line; docs/configuration.md has every key"
    return Diagnosis("error" if level == "error" else "warning", "config", text, mend)


def _is_running(host: str, port: int) -> bool:
    """With or without TLS. llama-swap has the same routes, but names no server."""
    unchecked = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # nothing is sent that needs keeping
    unchecked.check_hostname, unchecked.verify_mode = False, ssl.CERT_NONE
    for link in (
        HTTPConnection(host or "127.0.0.1", port, timeout=2),
        HTTPSConnection(host or "127.0.0.1", port, timeout=2, context=unchecked),
    ):
        with contextlib.closing(link), contextlib.suppress(OSError, HTTPException):
            link.request("GET", "/health")
            return link.getresponse().headers["Server"] == "llama-launcher"
    return False
