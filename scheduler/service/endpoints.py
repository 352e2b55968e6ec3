"""`/metrics`, `/healthz` and `/readyz`."""

import errno
import os
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from http import HTTPStatus

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.aiohttp import make_aiohttp_handler

from scheduler.model.errors import UserError


def listen(address: str, flag: str = "--listen") -> socket.socket:
    """Take the port at once, so that one in use is reported before anything else starts."""
    host, colon, port = address.rpartition(":")
    if not (colon and port.isascii() and port.isdecimal() and len(port) < 6 and int(port) < 65536):
        raise UserError(f'{flag} "{address}" is not HOST:PORT, such as 127.0.0.1:10260')
    try:
        if not host:
            return _listen_everywhere(int(port))
        found = socket.getaddrinfo(host.strip("[]"), int(port), type=socket.SOCK_STREAM)
        family, *_, where = min(found)
        return socket.create_server(where[:2], family=family)
    except (socket.gaierror, UnicodeError):
        raise UserError(f"cannot listen on {address}: unknown host") from None
    except OSError as error:
        advice = f"; choose another with {flag}" if error.errno == errno.EADDRINUSE else ""
        why = os.strerror(error.errno or 0).lower()
        raise UserError(f"cannot listen on {address}: {why}{advice}") from None


def _listen_everywhere(port: int) -> socket.socket:
    if socket.has_dualstack_ipv6():
        return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
    return socket.create_server(("", port))


@asynccontextmanager
async def serving(
    listener: socket.socket, registry: CollectorRegistry, problems: Callable[[], list[str]]
) -> AsyncIterator[None]:
    async def healthz(_: web.Request) -> web.Response:
        # This runs on the scheduler's own loop, so an answer shows that it turns. Trouble with
        # the API server is left to /readyz: a restart would not mend it.
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        if found := problems():
            text = "".join(f"{problem}\n" for problem in found)
            return web.Response(text=text, status=HTTPStatus.SERVICE_UNAVAILABLE)
        return web.Response(text="ok\n")

    app = web.Application()
    app.router.add_get("/metrics", make_aiohttp_handler(registry))
    app.router.add_get("/healthz", healthz)
    app.router.add_get("/readyz", readyz)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        await runner.cleanup()
