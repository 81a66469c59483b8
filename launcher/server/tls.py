"""Loads the certificate with which the launcher serves HTTPS."""

import ssl

from launcher.errors import LauncherError


class Certificate:
    def __init__(self, cert_file: str, key_file: str) -> None:
        self._files = cert_file, key_file
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)

    def load(self) -> ssl.SSLContext:
        """Always returns the same context, so that loading again renews it for new connections."""
        # A spare context is tried first, since one that is given half a pair serves no one.
        for context in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self._context):
            try:
                context.load_cert_chain(*self._files, password="")  # It must never prompt.
            except OSError as error:
                is_malformed = isinstance(error, ssl.SSLError)
                cause = "expected a PEM certificate and its own key, with no passphrase"
                cause = cause if is_malformed else str(error.strerror)
                raise LauncherError(f"cannot use {' and '.join(self._files)}: {cause}") from None
        return self._context
