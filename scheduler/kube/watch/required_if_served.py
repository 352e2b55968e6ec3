"""The watch of a custom kind that Berth can do without only where its CRD is not installed."""

import asyncio
import logging
from http import HTTPStatus
from typing import TypeVar

import msgspec

from scheduler.kube.client.errors import ApiError
from scheduler.kube.watch.reflector import TOLERATED, Keyed, Reflector

logger = logging.getLogger(__name__)

_Record = TypeVar("_Record", bound=Keyed)

#: Seconds between looks at whether to log that decisions are held, or go on.
_LOG_PERIOD = 0.5
_NO_ANSWER = "the API server has yet to answer"


class _Resource(msgspec.Struct):
    """An entry of an APIResourceList."""

    name: str


class _ResourceList(msgspec.Struct):
    """What an API group's version serves."""

    resources: list[_Resource]


class RequiredIfServed(Reflector[_Record]):
    """A reflector that counts its kind as absent only if the API server does not have it.

    The API server checks permissions before it looks for a kind, so a 403 says nothing of that.
    Discovery does, and is open to every user.
    """

    _failure = _NO_ANSWER

    @property
    def known(self) -> bool:
        """Whether the records can be decided on, as they can where the kind is absent."""
        return self.is_absent or self.current

    @property
    def problem(self) -> str:
        """Why the records are not known, unless it is for a moment only. Otherwise ""."""
        if self.known or not (self.stale or self._backoff.failures > TOLERATED):
            return ""
        return f"no pod is scheduled until {self.kind.title} can be read: {self._failure}"

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(super().run())
            while True:
                while not self.problem:  # noqa: ASYNC110 (time alone can make it stale)
                    await asyncio.sleep(_LOG_PERIOD)
                logger.warning("Holding decisions: %s", self.problem)
                while not self.known:  # noqa: ASYNC110
                    await asyncio.sleep(_LOG_PERIOD)
                logger.info("No longer holding decisions for %s", self.kind.title)
                self._failure = _NO_ANSWER

    async def _list(self) -> None:
        if self.is_absent:
            if (served := await self._is_discovered()) is False:
                raise ApiError("it is not served", status=HTTPStatus.NOT_FOUND)
            self.is_absent = not served
        await super()._list()

    async def _why_do_without(self, error: ApiError) -> int | None:
        self._failure = str(error)
        absent = self.is_absent or error.status == HTTPStatus.NOT_FOUND
        if absent or await self._is_discovered() is False:
            return HTTPStatus.NOT_FOUND
        return None

    async def _is_discovered(self) -> bool | None:
        """Return whether discovery has the kind, or None if it does not say."""
        try:
            reply = await self._client.get(f"/apis/{self.kind.api_version}")
            found = msgspec.json.decode(reply, type=_ResourceList)
        except ApiError as error:
            return False if error.status == HTTPStatus.NOT_FOUND else None
        except ValueError:
            return None
        return any(each.name == self.kind.plural for each in found.resources)
