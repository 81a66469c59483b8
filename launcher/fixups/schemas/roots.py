"""Lists a tool's parameters at the root of its schema, where `$ref`, `allOf` or a union hid them.

Many templates show only the root's `properties`. Where calls are not JSON, llama-server's grammar
reads nothing else either, so the model could give no argument at all.

The root is first expanded into variants, the plain objects of which a call must match one. A lone
variant becomes the root. Several stay as a union, which a grammar for JSON follows exactly, and
the root lists the parameters of them all for the other grammars.
"""

import itertools
from typing import Any

from launcher.chat import codec, nesting, turns
from launcher.chat.types import Json, Request
from launcher.fixups.base import ModelTraits
from launcher.fixups.schemas import walk
from launcher.fixups.schemas.references import CopiedTooMuchError, CopyBudget

_COMPOSING = ("$ref", "allOf", *walk.UNIONS)
_MEMBERS = ("properties", "required", "additionalProperties")
_MERGED_QUIETLY = {*_MEMBERS, "type", "title", "description"}
_DEEPEST = 32


def schema_roots(request: Request, traits: ModelTraits) -> Request:
    allowance = CopyBudget()
    return walk.tool_roots(request, lambda root: _flatten(root, allowance))


def _flatten(root: Json, allowance: CopyBudget) -> Json:
    if _lists_its_parameters(root):
        return root
    structure = {key: root[key] for key in (*_MEMBERS, *_COMPOSING) if key in root}
    try:
        variants = _variants(structure, root, allowance, 0)
    except CopiedTooMuchError:
        return _with_every_name(root)
    if not variants:
        return root
    if len(variants) == 1:
        flat = _both(turns.without(root, *structure), variants[0])
    else:
        union = "oneOf" if "oneOf" in root else "anyOf"
        flat = turns.without(root, *_COMPOSING) | {
            "properties": _every_property(variants),
            "required": [*dict.fromkeys(_required(root) + _always_first(variants))],
            union: [{"type": "object"} | variant for variant in variants],
        }
    return _without_unused_definitions(flat | {"type": "object"})


def _lists_its_parameters(root: Json) -> bool:
    if root.keys().isdisjoint(_COMPOSING):
        return True
    branches = walk.branches(root)
    if root.keys() & {"$ref", "allOf"} or any(it.keys() & _COMPOSING for it in branches):
        return False
    return walk.properties(root).keys() == {name for it in branches for name in walk.properties(it)}


def _variants(schema: Json, root: Json, allowance: CopyBudget, depth: int) -> list[Json]:
    def expand(schemas: Any) -> list[list[Json]]:
        listed = schemas if isinstance(schemas, list) else []
        return [_variants(it, root, allowance, depth + 1) for it in listed if isinstance(it, dict)]

    if depth > _DEEPEST:  # A cycle would be copied without end.
        raise CopiedTooMuchError
    allowance.spend_on(schema)
    if not walk.may_be_object(schema):
        return []
    factors = expand([walk.resolve(schema.get("$ref"), root)]) + expand(schema.get("allOf"))
    factors += ([*itertools.chain(*expand(schema[key]))] for key in walk.UNIONS if key in schema)
    variants = [turns.without(schema, *_COMPOSING, *walk.DEFINITIONS)]
    for factor in factors:
        pairs, variants = itertools.product(variants, factor), []
        for pair in pairs:
            variants.append(_both(*pair))
            allowance.spend_on(variants[-1])
    return variants


def _both(first: Json, second: Json) -> Json:
    """Merges two schemas of one value. Where they differ, the second's keyword is enforced."""
    differing = (key for key in first if second.get(key, first[key]) != first[key])
    first = walk.into_description(first, *(key for key in differing if key not in _MERGED_QUIETLY))
    merged = first | second
    if descriptions := [str(it["description"]) for it in (first, second) if it.get("description")]:
        merged["description"] = " ".join(dict.fromkeys(descriptions))
    if required := _required(first) + _required(second):
        merged["required"] = [*dict.fromkeys(required)]
    if earlier := walk.properties(first):
        merged["properties"] = earlier | {
            name: _both(earlier[name], it) if _are_schemas(earlier.get(name), it) else it
            for name, it in walk.properties(second).items()
        }
    return merged


def _every_property(schemas: list[Json]) -> Json:
    by_name: dict[str, dict[bytes, Json]] = {}
    for schema in schemas:
        for name, member in walk.properties(schema).items():
            options = by_name.setdefault(name, {})
            if isinstance(member, dict):
                constraints = turns.without(member, "description", "title")
                options.setdefault(codec.dumps(constraints), member)
    return {name: _either([*options.values()]) for name, options in by_name.items()}


def _either(options: list[Json]) -> Json:
    if len(options) < 2:
        return options[0] if options else {}
    # The field that tells the variants apart reads best as one list of words.
    choices = [[it["const"]] if "const" in it else it.get("enum") for it in options]
    words = [word for it in choices for word in (it if isinstance(it, list) else [None])]
    if all(isinstance(word, str) for word in words):
        return {"type": "string", "enum": [*dict.fromkeys(words)]}
    return {"anyOf": options}


def _always_first(variants: list[Json]) -> list[str]:
    """Names the required parameters with which every variant starts.

    The grammar makes the model write what is required first, which must not upset a variant's
    own order.
    """
    orders = []
    for variant in variants:
        required = set(_required(variant))
        orders.append([name for name in walk.properties(variant) if name in required])
    shared = itertools.takewhile(lambda names: len(set(names)) == 1, zip(*orders, strict=False))
    return [names[0] for names in shared]


def _with_every_name(root: Json) -> Json:
    """Only lists the parameters, for a root whose variants are too many to write out."""
    schemas = walk.Position.of_arguments({"parameters": root}).schemas
    listed = walk.properties(root)
    missing = turns.without(_every_property(schemas), *listed)
    return root | {"properties": listed | missing} if missing else root


def _without_unused_definitions(root: Json) -> Json:
    """Removes the definitions that were written out, or the prompt would hold them once more."""
    used: set[tuple[str, ...]] = set()
    pending: list[Any] = [turns.without(root, *walk.DEFINITIONS)]
    while pending:
        for holder in itertools.chain(*nesting.levels(pending.pop())):
            if isinstance(holder, dict) and isinstance(holder.get("$ref"), str):
                path = tuple(holder["$ref"].split("/")[1:3])
                if path not in used:
                    used.add(path)
                    pending.append(walk.resolve("/".join(("#", *path)), root))
    for key in walk.DEFINITIONS:
        if isinstance(root.get(key), dict):
            kept = {name: it for name, it in root[key].items() if (key, name) in used}
            root = root | {key: kept} if kept else turns.without(root, key)
    return root


def _required(schema: Json) -> list[str]:
    names = schema.get("required")
    return [str(name) for name in names] if isinstance(names, list) else []


def _are_schemas(*values: Any) -> bool:
    return all(isinstance(value, dict) for value in values)
