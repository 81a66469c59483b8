"""Unpacks a tar or zip archive, and refuses one that could touch anything outside its folder.

tarfile's own filter would not do: Python before 3.11.4 lacks it, and zip files have none. Links are
made last, and never under another link, so nothing can be written through one.
"""

import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from launcher.errors import LauncherError

_PROGRAMS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"#!")
_LONGEST_LINK = 4096
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError),
    *(KeyError, ValueError, RuntimeError),
)


class _Member(NamedTuple):
    name: str
    size: int = 0
    content: IO[bytes] | None = None
    link: str | None = None


class _UnsafeError(Exception):
    pass


def unpack(archive: Path, shown_as: str, folder: Path) -> None:
    """Fills a new folder. After an error, the caller removes what is there."""
    try:
        folder.mkdir()
        _write(_members(archive), folder)
    except _UnsafeError as error:
        raise LauncherError(f"{shown_as} is not safe to unpack: {error}") from None
    except _DAMAGE as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise LauncherError(f"{shown_as} is not a whole tar or zip archive ({cause})") from None
    except OSError as error:
        raise LauncherError(f"cannot unpack {shown_as}: {error.strerror or error}") from None


def _members(archive: Path) -> Iterator[_Member]:
    with archive.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    return _in_zip(archive) if is_zip else _in_tar(archive)


def _in_tar(archive: Path) -> Iterator[_Member]:
    with tarfile.open(archive) as tar:
        for it in tar:
            if it.issym():
                yield _Member(it.name, link=it.linkname)
            elif it.isfile() or it.islnk():  # A hard link becomes a copy of an earlier member.
                size = tar.getmember(it.linkname).size if it.islnk() else it.size
                yield _Member(it.name, size, tar.extractfile(it))
            elif not it.isdir():
                raise _UnsafeError(f"{it.name!a} is a device or a pipe")
        while tar.fileobj.read(1 << 20):  # The compressor's own checksum comes at the very end.
            pass


def _in_zip(archive: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as zipped:
        for it in (it for it in zipped.infolist() if not it.is_dir()):
            with zipped.open(it) as content:
                if stat.S_ISLNK(it.external_attr >> 16):
                    yield _Member(it.filename, link=os.fsdecode(content.read(_LONGEST_LINK)))
                else:
                    yield _Member(it.filename, it.file_size, content)


def _write(members: Iterator[_Member], folder: Path) -> None:
    links: dict[str, str] = {}
    for name, size, content, link in members:
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise _UnsafeError(f"{name!a} leads outside its folder")
        if link is not None:
            links[name] = link
        elif content:
            if size > shutil.disk_usage(folder).free:
                raise OSError(f"the disk has no room for {name!a}")
            _write_file(folder / name, content)
    for name, target in links.items():
        if any((folder / it).is_symlink() for it in PurePosixPath(name).parents):
            raise _UnsafeError(f"{name!a} lies under a link")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(target)
    for name, target in links.items():
        written = os.path.normpath(PurePosixPath(name).parent / target)
        is_inside = Path(os.path.realpath(folder / name)).is_relative_to(folder.resolve())
        if not is_inside or written.partition("/")[0] in ("", ".."):
            raise _UnsafeError(f"the link {name!a} leads outside its folder")


def _write_file(path: Path, content: IO[bytes]) -> None:
    """A program is known by its start, since a zip file may have lost its modes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(start := content.read(4))
        shutil.copyfileobj(content, file)
    path.chmod(0o755 if start.startswith(_PROGRAMS) else 0o644)
