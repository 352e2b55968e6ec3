"""The ports that the process listens on, and the endpoints for metrics and probes."""

import errno
import os
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from http import HTTPStatus
from ssl import SSLContext

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.aiohttp import make_aiohttp_handler

from scheduler.model.errors import UserError


def listen(address: str, flag: str = "--listen") -> socket.socket:
    """Return a socket on HOST:PORT, so that a port in use is reported before anything starts."""
    host, colon, port = address.rpartition(":")
    if not (colon and port.isascii() and port.isdecimal() and len(port) < 6 and int(port) < 65536):
        raise UserError(f'{flag} "{address}" is not HOST:PORT, such as 127.0.0.1:10260')
    try:
        if not host:
            both = socket.has_dualstack_ipv6()
            family = socket.AF_INET6 if both else socket.AF_INET
            return socket.create_server(("", int(port)), family=family, dualstack_ipv6=both)
        found = socket.getaddrinfo(host.strip("[]"), int(port), type=socket.SOCK_STREAM)
        family, *_, where = min(found)
        return socket.create_server(where[:2], family=family)
    except (socket.gaierror, UnicodeError):
        raise UserError(f"cannot listen on {address}: unknown host") from None
    except OSError as error:
        advice = f"; choose another with {flag}" if error.errno == errno.EADDRINUSE else ""
        why = os.strerror(error.errno or 0).lower()
        raise UserError(f"cannot listen on {address}: {why}{advice}") from None


def probes_app(registry: CollectorRegistry, problems: Callable[[], list[str]]) -> web.Application:
    """Return the application that answers `/metrics`, `/healthz` and `/readyz`."""

    async def healthz(_: web.Request) -> web.Response:
        # This runs on the scheduler's own loop, so an answer shows that it turns. Trouble with
        # the API server is left to /readyz: a restart would not mend it.
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        if text := "".join(f"{problem}\n" for problem in problems()):
            return web.Response(text=text, status=HTTPStatus.SERVICE_UNAVAILABLE)
        return web.Response(text="ok\n")

    app = web.Application()
    app.router.add_get("/metrics", make_aiohttp_handler(registry))
    app.router.add_get("/healthz", healthz)
    app.router.add_get("/readyz", readyz)
    return app


@asynccontextmanager
async def serving(
    app: web.Application, listener: socket.socket, tls: SSLContext | None = None
) -> AsyncIterator[None]:
    """Serve an application for the length of the block."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, auto_decompress=False)
    await runner.setup()
    try:
        await web.SockSite(runner, listener, ssl_context=tls).start()
        yield
    finally:
        await runner.cleanup()
