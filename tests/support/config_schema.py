"""Makes docs/config.schema.json: its shape from the pydantic models, its words from the manual."""

import json
import re

from launcher.config.schema import Settings
from tests.support.harness import ROOT

FILE = ROOT / "docs/config.schema.json"
_PREFIXES = {
    "Models": ["models.NAME."],
    "Keys of both": ["models.NAME.", "peers.NAME."],
    "Global keys": [""],
}
_ALSO_UNDER = "routing.router.settings."


def documented():
    """Each key's full path, with what docs/configuration.md says of it."""
    text = (ROOT / "docs/configuration.md").read_text().partition("\n## Flags")[0]
    found, prefixes = {}, []
    for line in text.splitlines():
        if line.startswith("#"):
            prefixes = next((it for head, it in _PREFIXES.items() if head in line), prefixes)
        elif line.startswith("| `"):
            keys, default, meaning = (cell.strip() for cell in line.split("|")[1:4])
            meaning = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", meaning)
            words = f"{meaning}. Default: {default}." if default else f"{meaning}."
            found |= {at + key: words for key in re.findall("`(.+?)`", keys) for at in prefixes}
    return found


def fields(schema, node, path=""):
    """Each key's full path and its schema, down to those that the manual takes as a whole."""
    if path.endswith(".fixups") or path in (f"{_ALSO_UNDER}groups", f"{_ALSO_UNDER}matrix"):
        return
    if "$ref" in node:
        node = schema["$defs"][node["$ref"].rpartition("/")[2]]
    for option in node.get("anyOf", []):
        yield from fields(schema, option, path)
    if isinstance(node.get("additionalProperties"), dict):
        yield from fields(schema, node["additionalProperties"], f"{path}.NAME")
    if isinstance(node.get("items"), dict):
        yield from fields(schema, node["items"], f"{path}[]")
    for name, child in node.get("properties", {}).items():
        at = f"{path}.{name}".lstrip(".")
        yield at, child
        yield from fields(schema, child, at)


def generate():
    schema, words = _tidied(Settings.model_json_schema()), documented()
    for path, node in fields(schema, schema):
        if path in words:
            node["description"] = words[path]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "llama-launcher's config",
        **schema,
    }


def _tidied(node, is_names=False):
    """Without pydantic's titles and defaults, and the bounds that it could not express."""
    if isinstance(node, list):
        return [_tidied(item) for item in node]
    if not isinstance(node, dict):
        return node
    noise = () if is_names else ("title", "default", "description", "ge", "le", "min_length")
    kept = {key: value for key, value in node.items() if key not in noise}
    return {key: _tidied(value, key == "properties") for key, value in kept.items()}


if __name__ == "__main__":
    FILE.write_text(json.dumps(generate(), indent=2) + "\n")
