"""A snapshot that follows its cluster, through watches on a thread of their own."""

import asyncio
import dataclasses
import logging
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import aclosing, contextmanager, suppress
from http import HTTPStatus
from typing import Any

import msgspec

from scheduler.kube.client.api import ApiClient
from scheduler.kube.client.credentials import Credentials
from scheduler.kube.client.errors import ApiError
from scheduler.kube.watch import reflector
from scheduler.kube.watch.pages import Meta, Page
from scheduler.kube.watch.reflector import Reflector
from scheduler.model.errors import UserError
from scheduler.model.kind import Kind
from scheduler.plugins.registry import KINDS
from scheduler.snapshot.kinds import FINISHED_PODS, LISTED
from scheduler.snapshot.listing import read_page
from scheduler.snapshot.objects import Manifest, Snapshot
from scheduler.snapshot.view import finished_member

#: The kinds that bear on an overview. Others stay as they were first listed.
_FOLLOWED = (*KINDS, "ResourceClaimTemplate")
_ESSENTIAL = "Node", "Pod"
#: Seconds. The first is how long a probe may take, and the second the wait for watches to close.
_PROBE, _CLOSING = 5.0, 1.0


class Mirror(logging.Handler):
    """The watches of a cluster that has been listed once, and the handler of their log."""

    def __init__(self, credentials: Credentials, first: Snapshot) -> None:
        super().__init__(logging.WARNING)
        self._credentials, self._first = credentials, first
        self._reflectors: dict[str, Reflector[Manifest]] = {}
        self._finished: Reflector[Manifest] | None = None
        self._complaint = ""
        self._listed = time.time()
        self._stop, self._ended = threading.Event(), Future[None]()
        #: It grows with every change to the cluster, once all kinds have been listed.
        self.version = 0
        self._synced = False

    @contextmanager
    def running(self) -> Iterator[None]:
        """Watch for the length of the block."""
        thread = threading.Thread(target=self._run, name="watches", daemon=True)
        # With a handler, Python no longer prints the log over the screen.
        logging.getLogger("scheduler").addHandler(self)
        thread.start()
        try:
            yield
        finally:
            self._stop.set()
            thread.join(_CLOSING)

    def snapshot(self) -> Snapshot:
        """Return the cluster as last seen, in a copy that does not change."""
        first = self._first
        if not self._synced:
            return first
        snapshot = Snapshot((m for m in first if m.kind not in self._reflectors), first.unreadable)
        snapshot.minor, snapshot.without_devices = first.minor, first.without_devices
        for each in self._reflectors.values():
            for manifest in list(each.records()):  # The copy is one step, between two changes.
                snapshot.add(manifest)
        for manifest in list(self._finished.records()) if self._finished else ():
            snapshot.finished_members[manifest.ref] = manifest
        return snapshot

    def trouble(self) -> tuple[float, str] | None:
        """Return when the cluster was last seen and why not since, or None if it is current.

        Raises whatever has ended the watches.
        """
        if self._ended.done():
            self._ended.result()
        watches = dict(self._reflectors).items()
        if not self._synced:
            late = self._complaint or time.time() > self._listed + reflector.STALE_AFTER
            return (self._listed, self._complaint or "the watches are starting") if late else None
        behind = [r for key, r in watches if r.stale or (key in _ESSENTIAL and not r.current)]
        if not behind:
            self._complaint = ""
            return None
        seen = time.time() - max(each.staleness for each in behind)
        return seen, self._complaint or f"no word from {self._credentials.server}"

    def emit(self, record: logging.LogRecord) -> None:
        self._complaint = record.getMessage().partition("; will ")[0]

    def _run(self) -> None:
        try:
            asyncio.run(self._follow())
        except Exception as error:
            self._ended.set_exception(error)

    async def _follow(self) -> None:
        kinds = {key: LISTED[key] for key in _FOLLOWED if key not in self._first.unreadable}
        async with ApiClient(self._credentials, compressed=True) as client:
            await _check_permissions(client, list(kinds.values()))
            self._reflectors = {key: self._reflector(client, kind) for key, kind in kinds.items()}
            self._finished = self._reflector(client, FINISHED_PODS)
            every = [*self._reflectors.values(), self._finished]
            for each in every:
                each.on_restore = lambda: _start_over(every)
            running = asyncio.gather(*(each.run() for each in every))
            while not (self._stop.is_set() or running.done()):
                if not self._synced and all(each.synced.is_set() for each in every):
                    self._synced, self.version = True, self.version + 1
                await asyncio.sleep(0.1)
            running.cancel()
            with suppress(asyncio.CancelledError):
                await running

    def _reflector(self, client: ApiClient, kind: Kind[Any]) -> Reflector[Manifest]:
        def decode(data: bytes | msgspec.Raw) -> Manifest:
            served = next(each for each in versions if each.api_version == made.api_version)
            return read_page(served, Page(Meta(), [msgspec.Raw(data)]))[0]

        versions, optional = kind.versions, kind.key not in _ESSENTIAL
        pruned = dataclasses.replace(kind, decode=decode, optional=optional)
        keep = (lambda pod: bool(finished_member(pod))) if kind is FINISHED_PODS else None
        made: Reflector[Manifest] = Reflector(client, pruned, self._count, self._count, keep=keep)
        return made

    def _count(self, _: Manifest) -> None:
        self.version += self._synced


def _start_over(reflectors: list[Reflector[Manifest]]) -> None:
    for each in reflectors:
        each.start_over()


async def _check_permissions(client: ApiClient, kinds: list[Kind[Any]]) -> None:
    """Raise `UserError` if some kind may not be watched. It would be listed again and again."""

    async def is_forbidden(kind: Kind[Any]) -> bool:
        query = {"watch": "true", "fieldSelector": "metadata.name=berth-top", "timeoutSeconds": "1"}
        try:
            async with aclosing(client.stream(kind.path, query, silence=_PROBE)) as stream:
                await anext(stream)
        except ApiError as error:
            return error.status == HTTPStatus.FORBIDDEN
        return False

    answers = await asyncio.gather(*map(is_forbidden, kinds))
    if names := sorted({kind.plural for kind, no in zip(kinds, answers, strict=True) if no}):
        raise UserError(f"--watch needs permission to watch, as well as list: {', '.join(names)}")
