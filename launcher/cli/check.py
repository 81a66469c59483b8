"""`check` validates the config, and prints what each model would run."""

import json
import shlex
import sys
from argparse import Namespace
from dataclasses import replace

from launcher.catalog import flag_checks
from launcher.catalog.entries import Catalog, Entry
from launcher.catalog.reader import CatalogReader
from launcher.chat.types import Json
from launcher.config.files import Source
from launcher.system.logs import Masker


def run(arguments: Namespace) -> int:
    catalog, mask = _load(arguments)
    models = {entry.id: _describe(entry) for entry in catalog.entries.values()}
    if arguments.json:
        print(json.dumps({"models": models}, indent=2))
    else:
        for model_id, model in models.items():
            aliases = f" (also {', '.join(model['aliases'])})" if model["aliases"] else ""
            words = [*(["env", *model["env"]] if model["env"] else []), *model["argv"]]
            print(f"{model_id}{aliases}:\n  {shlex.join(map(mask, words))}")
    return _report(catalog, mask)


def validate(arguments: Namespace) -> int:
    """Implements llama-swap's `-validate`."""
    catalog, mask = _load(arguments)
    if not catalog.errors:
        print(
            f"config is valid: {len(catalog.entries)} models, {len(catalog.settings.peers)} peers"
        )
    return _report(catalog, mask)


def _load(arguments: Namespace) -> tuple[Catalog, Masker]:
    catalog, mask = CatalogReader(Source(arguments.config, arguments.config_dir)).read(), Masker()
    mask.learn(catalog.secrets)
    bad_flags = flag_checks.problems(catalog, catalog.entries.values())
    return replace(catalog, errors=(*catalog.errors, *bad_flags)), mask


def _report(catalog: Catalog, mask: Masker) -> int:
    for label, problems in (("warning", catalog.warnings), ("error", catalog.errors)):
        for problem in problems:
            print(mask(f"{label}: {problem}"), file=sys.stderr)
    return 1 if catalog.errors else 0


def _describe(entry: Entry) -> Json:
    spec = entry.spec.on_port(entry.port)
    return {
        "argv": spec.command.argv,
        "proxy": spec.proxy,
        "env": spec.command.env,
        "aliases": entry.aliases,
        "ttl": entry.ttl,
    }
