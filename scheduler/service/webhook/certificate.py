"""The serving certificate, read anew when its files change."""

import logging
import ssl
from pathlib import Path

from scheduler.kube.client.tls import new_context
from scheduler.model.errors import UserError

logger = logging.getLogger(__name__)


class Certificate:
    """The TLS context for the tls.crt and tls.key in a directory, such as a mounted Secret."""

    def __init__(self, directory: Path) -> None:
        self._files = directory / "tls.crt", directory / "tls.key"
        self._stamp = self._stat()
        self._newest = self._load()
        #: For the server. Each handshake moves on from it to the newest.
        self.context = self._newest
        self.context.sni_callback = self._choose

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        if (stamp := self._stat()) != self._stamp:
            self._stamp = stamp
            try:
                self._newest = self._load()
                logger.info("Read the webhook's new certificate")
            except UserError as error:
                logger.warning("Keeping the certificate in use: %s", error)
        connection.context = self._newest

    def _stat(self) -> list[tuple[int, int]]:
        try:
            return [(found.st_ino, found.st_mtime_ns) for found in map(Path.stat, self._files)]
        except OSError:
            return []

    def _load(self) -> ssl.SSLContext:
        context = new_context(server=True)
        try:
            # With no password at all, OpenSSL would prompt for that of an encrypted key.
            context.load_cert_chain(*self._files, password="")
        except OSError as error:
            unusable = isinstance(error, ssl.SSLError)
            why = "not a PEM certificate and its unencrypted key" if unusable else error.strerror
            certificate, key = self._files
            raise UserError(f"cannot use {certificate} and {key}: {why}") from None
        return context
