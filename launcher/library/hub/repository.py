"""Talks to Hugging Face about one repository. Only the worker imports this, as it is large."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

import httpx2
import huggingface_hub as hub
from huggingface_hub import constants, errors, utils

from launcher.errors import ApiError
from launcher.library.hub.choice import RemoteFile
from launcher.library.hub.references import Reference

_CHECKSUM = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


class UnreachableError(ApiError):
    """The hub is down or the connection broke, so another try may do better."""

    def __init__(self, cause: object) -> None:
        super().__init__(502, "hub_unreachable", f"{constants.ENDPOINT} failed: {cause}")


class Repository:
    def __init__(self, reference: Reference) -> None:
        self.reference = reference
        self.commit = ""

    def files(self) -> list[RemoteFile]:
        """Also fixes the commit, so that all files come from the same one."""
        name, timeout = self.reference.repository, constants.HF_HUB_DOWNLOAD_TIMEOUT
        with self._explained():
            info = hub.model_info(name, revision=self.reference.revision, timeout=timeout)
            self.commit = info.sha or ""
            if not _CHECKSUM.fullmatch(self.commit):
                raise UnreachableError("it named no commit")
            tree = hub.list_repo_tree(name, revision=self.commit, recursive=True)
            files = [
                RemoteFile(it.path, it.size, it.lfs.sha256 if it.lfs else it.blob_id)
                for it in tree
                if isinstance(it, hub.RepoFile)
            ]
        return [*filter(_is_safe_to_store, files)]

    @contextlib.contextmanager
    def reading(self, file: RemoteFile, offset: int) -> Iterator[tuple[int, Iterator[bytes]]]:
        """Gives the offset from which the hub really sends the file, and the file's pieces."""
        url = hub.hf_hub_url(self.reference.repository, file.name, revision=self.commit)
        headers = utils.build_hf_headers()  # type: ignore[attr-defined]
        headers |= {"Accept-Encoding": "identity"}
        headers |= {"Range": f"bytes={offset}-"} if offset else {}
        timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
        with (
            self._explained(),
            hub.get_session().stream("GET", url, headers=headers, timeout=timeout) as response,
        ):
            hub.hf_raise_for_status(response)
            yield offset if response.status_code == 206 else 0, response.iter_bytes()

    def start_of(self, file: RemoteFile, size: int) -> bytes:
        start = b""
        with self.reading(file, 0) as (_, pieces):
            while len(start) < size and (piece := next(pieces, b"")):
                start += piece
        return start

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except errors.HfHubHTTPError as error:
            raise self._refusal(error) from None
        except errors.OfflineModeIsEnabled:
            raise UnreachableError("HF_HUB_OFFLINE is set") from None
        except httpx2.HTTPError as error:
            raise UnreachableError(str(error) or type(error).__name__) from None

    def _refusal(self, error: errors.HfHubHTTPError) -> ApiError:
        name, status = self.reference.repository, error.response.status_code
        page = f"{constants.ENDPOINT}/{name}"
        token = "check that HF_TOKEN may read it" if hub.get_token() else "set HF_TOKEN"
        if isinstance(error, errors.GatedRepoError):
            return ApiError(
                403, "gated", f"{name} is gated; accept its terms at {page}, and {token}"
            )
        if isinstance(error, errors.RevisionNotFoundError):
            return ApiError(404, "not_found", f"{name} has no revision {self.reference.revision}")
        if isinstance(error, errors.RemoteEntryNotFoundError):
            return ApiError(404, "not_found", f"a file that {name} lists is missing; see {page}")
        # To a caller with no token, a missing repository and a private one look the same.
        if status == 404 or isinstance(error, errors.RepositoryNotFoundError):
            return ApiError(404, "not_found", f"{page} does not exist. If it is private, {token}")
        if status in (401, 403):
            return ApiError(403, "refused", f"{page} refused access (HTTP {status}); {token}")
        return UnreachableError(f"HTTP {status}")


def _is_safe_to_store(file: RemoteFile) -> bool:
    """Both the name and the checksum become paths, which must stay inside the cache."""
    path = PurePosixPath(file.name)
    is_inside = not path.is_absolute() and os.pardir not in path.parts and str(path) == file.name
    is_plain = file.name.isprintable() and "${" not in file.name
    return bool(is_inside and is_plain and _CHECKSUM.fullmatch(file.checksum))
