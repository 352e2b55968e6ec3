"""The HTTPS server before kopf's handlers. Every answer that it gives allows the object.

kopf's own server has no budget, and would be down each time that kopf starts again.
"""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

import kopf
from aiohttp import web

from scheduler.service.webhook import review
from scheduler.service.webhook.budget import Budget
from scheduler.service.webhook.certificate import Certificate
from scheduler.service.webhook.outcomes import ROUTE, WARN, NoOpinionError, Outcomes, Result
from scheduler.snapshot.objects import Json

logger = logging.getLogger(__name__)

#: Seconds that a review may take to arrive and get its turn.
_DEADLINE = 1.0


class Endpoint(NamedTuple):
    listener: socket.socket
    certificate: Certificate


class Server:
    def __init__(self, outcomes: Outcomes, scheduler_names: list[str]) -> None:
        self._outcomes = outcomes
        self._handler_ids = [WARN, *(f"{ROUTE}/{name}" for name in scheduler_names)]
        self._dispatch: kopf.WebhookFn | None = None
        # Apart, so that a flood of warnings costs no pod its route, which matters more.
        self._budgets = {
            WARN: Budget(concurrency=16, share=0.1, burst=1.0),
            ROUTE: Budget(concurrency=128, share=0.4, burst=2.0),
        }

    @property
    def attached(self) -> bool:
        return self._dispatch is not None

    async def attach(self, dispatch: kopf.WebhookFn) -> AsyncIterator[kopf.WebhookClientConfig]:
        """kopf takes this for its server. What one run of it hands over works until the next."""
        self._dispatch = dispatch
        yield kopf.WebhookClientConfig()
        await asyncio.Future()

    @asynccontextmanager
    async def serving(self, endpoint: Endpoint) -> AsyncIterator[None]:
        app = web.Application()
        for handler_id in self._handler_ids:
            app.router.add_post(f"/{handler_id}", self._serve)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, auto_decompress=False)
        await runner.setup()
        try:
            tls = endpoint.certificate.context
            await web.SockSite(runner, endpoint.listener, ssl_context=tls).start()
            yield
        finally:
            await runner.cleanup()

    async def _serve(self, request: web.Request) -> web.Response:
        handler_id, body = request.path.removeprefix("/"), bytearray()
        webhook = handler_id.partition("/")[0]
        try:
            async with asyncio.timeout(_DEADLINE):
                await _read(request, body, review.HEAD)
                with self._budgets[webhook].place():
                    await _read(request, body, review.LARGEST + 1)
                    async with self._budgets[webhook].working():
                        return web.json_response(await self._answer(handler_id, bytes(body)))
        except NoOpinionError as ended:
            result = ended.result
        except TimeoutError:
            result = Result.OVER_BUDGET
        except Exception as error:
            # kopf's refusal of a kind that has no handler, or a connection that broke off.
            logger.debug("Cannot read an admission review: %r", error)
            result = Result.INVALID
        self._outcomes.count(webhook, result)
        if uid := review.uid_in(bytes(body[: review.HEAD])):
            return web.json_response(review.allowing(uid))
        raise web.HTTPBadRequest(text="not an AdmissionReview\n")

    async def _answer(self, handler_id: str, body: bytes) -> Json:
        trimmed = review.trimmed(body)
        if self._dispatch is None:
            raise NoOpinionError(Result.NOT_READY)
        reply = await self._dispatch(trimmed, webhook=handler_id)
        # kopf turns any exception into a denial, which no failurePolicy would undo.
        if not reply["response"]["allowed"]:
            raise NoOpinionError(Result.ERROR)
        return dict(reply)


async def _read(request: web.Request, body: bytearray, size: int) -> None:
    """Until the body ends, or holds `size` bytes."""
    while len(body) < size and (chunk := await request.content.read(size - len(body))):
        body += chunk
