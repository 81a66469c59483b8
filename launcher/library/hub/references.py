"""Reads the name of a model on Hugging Face, in any form in which people paste one."""

import re
from dataclasses import dataclass, replace
from urllib.parse import parse_qs, quote, unquote

from launcher.errors import ApiError
from launcher.library import file_names

HUB = "https://huggingface.co"
_HOSTS = ("hf.co", "huggingface.co", "www.huggingface.co")
_PART = r"\w(?:[\w.-]{0,94}\w)?"
_PLAIN = re.compile(rf"({_PART}/{_PART})(?:@([\w.%-]+))?(?::(.+))?", re.ASCII)
_PAGE = re.compile(rf"({_PART}/{_PART})/(?:tree|blob|resolve)/([\w.%-]+)(?:/(.+))?", re.ASCII)
_LONGEST = 1000


@dataclass(frozen=True)
class Reference:
    repository: str
    tag: str = ""  # This is a quantisation, or a file's path.
    revision: str = "main"

    def __str__(self) -> str:
        revision = "" if self.revision == "main" else f"@{quote(self.revision, safe='')}"
        return f"{self.repository}{revision}" + (f":{self.tag}" if self.tag else "")

    @property
    def usual_name(self) -> str:
        """Returns a short name for the model, such as `gpt-oss-20b`."""
        if self.tag.lower().endswith(".gguf"):
            return file_names.stem(self.tag)
        name = re.sub(r"(?i)[-_.]gguf\b", "", self.repository.partition("/")[2])
        if self.tag.lower().startswith(name.lower()):  # A folder's name may hold the model's.
            return self.tag
        return f"{name}-{self.tag}" if self.tag else name

    def untagged(self) -> "Reference":
        return replace(self, tag="")

    def covers(self, other: "Reference") -> bool:
        """Tells whether this names the other, or the repository that the other is from."""
        return str(self).lower() in (str(other).lower(), str(other.untagged()).lower())


def find(text: str) -> Reference | None:
    try:
        return parse(text) if text else None
    except ApiError:
        return None


def parse(text: str, endpoint: str = "") -> Reference:
    """Raises ApiError. A URL may be Hugging Face's own, or one under `endpoint`."""
    rest, shown = re.sub(r"^(https?|hf)://", "", text.strip()), ""
    hosts = (*_HOSTS, endpoint.partition("://")[2].rstrip("/"))
    if host := next((it for it in hosts if it and rest.lower().startswith(f"{it}/")), None):
        path, _, query = rest[len(host) + 1 :].partition("#")[0].partition("?")
        rest, shown = path.rstrip("/"), parse_qs(query).get("show_file_info", [""])[0]
    found = len(rest) < _LONGEST and (_PLAIN.fullmatch(rest) or _PAGE.fullmatch(rest))
    tag = unquote(found[3] or "") or shown if found else ""
    if not found or re.search(r"--|\.\.", found[1]) or not tag.isprintable() or "${" in tag:
        hint = "write USER/REPO[:QUANT], such as ggml-org/gpt-oss-20b-GGUF, or paste its URL"
        raise ApiError(400, "bad_request", f"{text[:200]!r} is no model on Hugging Face; {hint}")
    return Reference(found[1], "" if tag == "latest" else tag, unquote(found[2] or "main"))
