"""The HTTPS server before kopf's handlers. Every answer that it gives allows the object.

kopf's own server has no budget, and would be down each time that kopf starts again.
"""

import asyncio
import logging
from collections.abc import AsyncIterator

import kopf
from aiohttp import web
from prometheus_client import Counter

from scheduler.service.webhook import review
from scheduler.service.webhook.budget import ReviewBudget
from scheduler.service.webhook.outcomes import ROUTE, WARN, NoOpinionError, Result
from scheduler.snapshot.objects import Json

logger = logging.getLogger(__name__)

#: Seconds that a review may take to arrive and get its turn.
_DEADLINE = 1.0


class Server:
    """Reads admission reviews, within a budget, and hands them to kopf's handlers."""

    def __init__(self, reviews: Counter, scheduler_names: list[str]) -> None:
        self._reviews = reviews
        self.app = web.Application()
        for handler_id in (WARN, *(f"{ROUTE}/{name}" for name in scheduler_names)):
            self.app.router.add_post(f"/{handler_id}", self._serve)
        #: kopf's function that runs the handlers. None until kopf has started.
        self.dispatch: kopf.WebhookFn | None = None
        # Apart, so that a flood of warnings costs no pod its route, which matters more.
        self._budgets = {
            WARN: ReviewBudget(concurrency=16, share=0.1, burst=1.0),
            ROUTE: ReviewBudget(concurrency=128, share=0.4, burst=2.0),
        }

    async def attach(self, dispatch: kopf.WebhookFn) -> AsyncIterator[kopf.WebhookClientConfig]:
        """Stand in for kopf's own server. One run's `dispatch` works until the next replaces it."""
        self.dispatch = dispatch
        yield kopf.WebhookClientConfig()
        await asyncio.Future()

    async def _serve(self, request: web.Request) -> web.Response:
        handler_id, body = request.path.removeprefix("/"), bytearray()
        webhook = handler_id.partition("/")[0]
        try:
            async with asyncio.timeout(_DEADLINE):
                await _read(request, body, review.HEAD)
                with self._budgets[webhook].slot():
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
        self._reviews.labels(webhook, result).inc()
        if uid := review.uid_in(bytes(body[: review.HEAD])):
            return web.json_response(review.allowing(uid))
        raise web.HTTPBadRequest(text="not an AdmissionReview\n")

    async def _answer(self, handler_id: str, body: bytes) -> Json:
        trimmed = review.trimmed(body)
        if self.dispatch is None:
            raise NoOpinionError(Result.NOT_READY)
        reply = await self.dispatch(trimmed, webhook=handler_id)
        # kopf turns any exception into a denial, which no failurePolicy would undo.
        if not reply["response"]["allowed"]:
            raise NoOpinionError(Result.ERROR)
        return dict(reply)


async def _read(request: web.Request, body: bytearray, size: int) -> None:
    """Read into `body` until the request ends, or `body` holds `size` bytes."""
    while len(body) < size and (chunk := await request.content.read(size - len(body))):
        body += chunk
