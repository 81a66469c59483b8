"""Reads what a GGUF file's name says, which is all that is known of it before a download."""

import re
from pathlib import PurePosixPath

_SHARD = re.compile(r"-(\d{5})-of-\d{5}$")
_DRAFTS = ("mtp-", "eagle3-", "dflash-", "dspark-")
_QUANTISATION = re.compile(
    r"(?<![a-z0-9])(?:(?:ud-)?[it]?q\d(?:_[a-z0-9]{1,3})*|(?:b?f|fp|mxfp|nvfp)\d+(?:_moe)?)"
    r"(?![a-z0-9])",
    re.IGNORECASE,
)
_GENERIC_WORD = re.compile(r"mmproj|model|gguf|i1")


def stem(name: str) -> str:
    """Returns the name without its folder, its shard's number and its extension."""
    return _SHARD.sub("", PurePosixPath(name).stem)


def shard_number(name: str) -> int:
    found = _SHARD.search(PurePosixPath(name).stem)
    return int(found[1]) if found else 1


def first_shard(name: str) -> str:
    return re.sub(r"\d{5}(?=-of-\d{5}\.\w+$)", "00001", name)


def family(name: str) -> str:
    """Returns the stem without its quantisation and separators."""
    words = re.split(r"[-_. ]", _QUANTISATION.sub("", stem(name).lower()))
    return "".join(word for word in words if not _GENERIC_WORD.fullmatch(word))


def quantisation(name: str) -> str:
    """Returns a tag such as `Q4_K_M`, from the name or else from its folder, or nothing."""
    tags = _QUANTISATION.findall(f"{PurePosixPath(name).parent}/{stem(name)}")
    return str(tags[-1]).upper() if tags else ""


def bits(name: str) -> int:
    """Returns roughly how many bits each weight has, or 0 if the name does not say."""
    digits = re.search(r"\d+", quantisation(name))
    return int(digits[0]) if digits else 0


def is_draft(name: str) -> bool:
    return stem(name).startswith(_DRAFTS)
