"""Calls a running launcher. It uses only the standard library, so that a command starts fast."""

import contextlib
import http.client
import json
import os
import ssl
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from launcher.clients import KEY_VARIABLE
from launcher.errors import LauncherError

CONNECT_TIMEOUT = 10
START_WAIT = 5
_CONNECTIONS = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}


class NoLauncherError(LauncherError):
    pass


class NotALauncherError(LauncherError):
    pass


@dataclass(frozen=True)
class LauncherClient:
    url: str
    key: str = field(default_factory=lambda: os.environ.get(KEY_VARIABLE, ""), repr=False)

    def wait_until_up(self) -> None:
        """`serve &` may have been typed a moment ago."""
        deadline = time.monotonic() + START_WAIT
        while time.monotonic() < deadline:
            try:
                with self.open("/health"):
                    return
            except NoLauncherError:
                time.sleep(0.1)

    def ask(self, target: str, body: bytes | None = None, method: str = "GET") -> dict[str, Any]:
        with self.open(target, body, method) as reply:
            if (answer := _as_object(reply.read())) is None:
                raise self._not_a_launcher(reply)
            return answer

    @contextlib.contextmanager
    def open(
        self, target: str, body: bytes | None = None, method: str = "GET"
    ) -> Iterator[http.client.HTTPResponse]:
        """Posts the body if there is one. Raises LauncherError for any status but 200."""
        method = "POST" if body is not None and method == "GET" else method
        try:
            parts = urlsplit(self.url if "://" in self.url else f"http://{self.url}")
            address = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
            connection = _CONNECTIONS[parts.scheme](*address, timeout=CONNECT_TIMEOUT)
            connection.connect()
        except ssl.SSLCertVerificationError as error:
            hint = "set SSL_CERT_FILE to its certificate"
            raise LauncherError(
                f"{self.url} is not trusted ({error.verify_message}); {hint}"
            ) from None
        except (OSError, ValueError, KeyError, http.client.HTTPException) as error:
            cause = getattr(error, "strerror", None) or error
            hint = "start one with 'llama-launcher serve', or pass its -url"
            raise NoLauncherError(f"no launcher answers at {self.url} ({cause}); {hint}") from None
        with contextlib.closing(connection):
            try:
                connection.sock.settimeout(None)  # A load may take any length of time.
                headers = {"x-api-key": self.key.strip().encode()} if self.key else {}
                connection.request(method, parts.path.rstrip("/") + target, body, headers)
                reply = connection.getresponse()
                if reply.status != 200:
                    raise self._refusal(reply)
                yield reply
            except BrokenPipeError:  # This comes from our own output, not from the launcher.
                raise
            except (OSError, http.client.HTTPException) as error:
                raise LauncherError(f"the launcher at {self.url} broke off: {error!r}") from None

    def _refusal(self, reply: http.client.HTTPResponse) -> LauncherError:
        if reply.status == 401:
            return LauncherError(f"the launcher wants a valid key; set {KEY_VARIABLE}")
        error = (_as_object(reply.read()) or {}).get("error")
        if isinstance(error, dict) and "message" in error:
            return LauncherError(error["message"])
        return self._not_a_launcher(reply)

    def _not_a_launcher(self, reply: http.client.HTTPResponse) -> LauncherError:
        return NotALauncherError(
            f"what answers at {self.url} is not llama-launcher (HTTP {reply.status})"
        )


def _as_object(data: bytes) -> dict[str, Any] | None:
    with contextlib.suppress(ValueError):
        if isinstance(value := json.loads(data), dict):
            return value
    return None
