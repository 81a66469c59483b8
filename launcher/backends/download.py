"""Downloads an archive, and checks it. A download that was cut goes on where it stopped."""

import hashlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import httpx2

from launcher.errors import LauncherError
from launcher.quantities import size_text

_TRIES = 4  # It gives up after this many tries that bring nothing new.
_PAUSE = 0.25
_SILENCE = 30


class Wanted(NamedTuple):
    url: str
    name: str
    sha256: str = ""
    size: int = 0


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fetch(wanted: Wanted, folder: Path, report: Callable[[str], None]) -> Path:
    """Returns the whole file, which the caller checks and then deletes."""
    folder.mkdir(parents=True, exist_ok=True)
    part = folder / f"{wanted.sha256 or 'unchecked'}.part"
    for other in {*folder.glob("*.part")} - {part}:  # Nobody goes back to last week's build.
        other.unlink()
    part.touch()
    furthest, failures = part.stat().st_size, 0
    while cause := _try(wanted, part, report):
        size = part.stat().st_size
        furthest, failures = max(furthest, size), 0 if size > furthest else failures + 1
        if failures == _TRIES:
            advice = "The same command resumes it" if wanted.sha256 else "Run the command again"
            raise LauncherError(f"the download of {wanted.name} broke off ({cause}). {advice}")
        time.sleep(_PAUSE * 2**failures)
    return part


def _try(wanted: Wanted, part: Path, report: Callable[[str], None]) -> str:
    """Returns why the file is not whole yet, if it is not."""
    # Only a checksum could show that two pieces are of the same file.
    had = part.stat().st_size if wanted.sha256 else 0
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={had}-"} if had else {})
    try:
        with httpx2.stream(
            "GET", wanted.url, headers=headers, follow_redirects=True, timeout=_SILENCE
        ) as reply:
            if reply.status_code == 416 and had:  # There is no more of it.
                return ""
            if reply.status_code >= 500:
                return f"HTTP {reply.status_code}"
            if reply.status_code not in (200, 206):
                raise LauncherError(f"cannot download {wanted.name}: HTTP {reply.status_code}")
            _receive(reply, wanted, part, report)
    except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, httpx2.TooManyRedirects) as error:
        raise LauncherError(f"cannot download {wanted.name}: {error}") from None
    except httpx2.HTTPError as error:
        return str(error) or type(error).__name__
    return "it ended early" if part.stat().st_size < wanted.size else ""


def _receive(
    reply: httpx2.Response, wanted: Wanted, part: Path, report: Callable[[str], None]
) -> None:
    with part.open("ab" if reply.status_code == 206 else "wb") as file:
        total = wanted.size or file.tell() + int(reply.headers.get("Content-Length", 0))
        if file.tell():
            report(f"Resuming after {size_text(file.tell())}")
        shown = time.monotonic()
        for data in reply.iter_raw():
            file.write(data)
            if time.monotonic() > shown + 5:
                shown = time.monotonic()
                report(size_text(file.tell()) + (f" of {size_text(total)}" if total else ""))
