"""Where the API server is, and an identity for it that is kept fresh."""

import asyncio
import concurrent.futures
import logging
import re
import threading
import time
from contextlib import suppress
from pathlib import Path

from yarl import URL

from scheduler.kube.client.exec_plugin import is_interactive
from scheduler.kube.client.identity import Identity, read_identity
from scheduler.kube.client.kubeconfig import KubeContext, resolve_context
from scheduler.kube.client.proxies import proxy_from_environment
from scheduler.model.errors import UserError
from scheduler.model.text import printable

logger = logging.getLogger(__name__)

#: Seconds between renewals at least, so that a storm of 401s does not become one of exec plugins.
RENEWAL_GAP = 1.0
#: Seconds after which a hung exec plugin is given up on, unless it has the terminal.
RENEWAL_TIMEOUT = 30.0


def load_credentials(kubeconfig: Path | None, context: str | None) -> "Credentials":
    """Find credentials as kubectl does. Blocks, and raises UserError."""
    return Credentials(resolve_context(kubeconfig, context))


class Credentials:
    """The API server's address, and an `Identity` for it that is renewed before it expires."""

    def __init__(self, context: KubeContext) -> None:
        server = _url(context.cluster.server, "https", f"{context.origin}: server")
        proxy = context.cluster.proxy_url or proxy_from_environment(server)

        #: Where the credentials were found, for messages.
        self.origin = context.origin
        #: The one that kubectl would use.
        self.namespace = context.namespace or "default"
        self.server = str(server.with_user(None)).rstrip("/")
        #: The name to expect in the server's certificate, if not the one in its URL.
        self.server_name = context.cluster.tls_server_name or None
        self.proxy = _url(proxy, "http", f"{context.origin}: proxy") if proxy else None
        self._secure = server.scheme == "https"
        #: The latest identity, which may have expired: see `current`.
        self.identity = read_identity(context, secure=self._secure)

        self._context = context
        self._renewal: asyncio.Task[None] | None = None
        self._next_renewal = 0.0
        if context.cluster.insecure_skip_tls_verify:
            logger.warning("%s turns off TLS verification of %s", self.origin, self.server)

    async def current(self) -> Identity:
        """Return the identity. One near its end is renewed in the background."""
        now = time.time()
        if now >= self.identity.expires_at:
            return await self.renew(self.identity)
        if now >= self.identity.renew_at:
            self._start_renewal()
        return self.identity

    async def renew(self, rejected: Identity) -> Identity:
        """Return a new identity in place of a rejected one, or the same if none can be had."""
        if self.identity is rejected and (renewal := self._start_renewal()):
            await asyncio.shield(renewal)
        return self.identity

    def _start_renewal(self) -> asyncio.Task[None] | None:
        if self._renewal is None and time.monotonic() >= self._next_renewal:
            self._renewal = asyncio.create_task(self._renew())
        return self._renewal

    async def _renew(self) -> None:
        gap, plugin = 5 * RENEWAL_GAP, self._context.user.exec
        # A person may take long to log in, and a second plugin would compete for what they type.
        timeout = None if plugin and is_interactive(plugin) else RENEWAL_TIMEOUT
        try:
            self.identity = await asyncio.wait_for(self._read_in_thread(), timeout)
            gap = RENEWAL_GAP
        except UserError as error:
            logger.warning("Cannot renew credentials: %s", error)
        except TimeoutError:
            logger.warning("Cannot renew credentials: %s: no answer in time", self.origin)
        finally:
            self._renewal, self._next_renewal = None, time.monotonic() + gap

    def _read_in_thread(self) -> asyncio.Future[Identity]:
        result: concurrent.futures.Future[Identity] = concurrent.futures.Future()
        result.set_running_or_notify_cancel()

        def read() -> None:
            try:
                result.set_result(read_identity(self._context, secure=self._secure))
            except Exception as error:
                result.set_exception(error)

        # Not the loop's executor, which would keep the process from exiting while a plugin hangs.
        threading.Thread(target=read, name="credentials", daemon=True).start()
        return asyncio.wrap_future(result)


def _url(text: str, default_scheme: str, what: str) -> URL:
    with suppress(ValueError):
        url = URL(text if "://" in text else f"{default_scheme}://{text}")
        if url.scheme in ("http", "https") and url.host and url.port and " " not in url.host:
            return url
    # Whatever precedes an @ may be a password.
    shown = re.sub(r"(?s)^(\w+://)?.*@", r"\1", text)
    raise UserError(printable(f'{what} "{shown}" is not an http or https URL'))
