"""The kinds without which only some pods must wait: the critical ones, and third parties'."""

import asyncio
import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

from scheduler.engine.engine import Engine
from scheduler.framework.reserve import Patch
from scheduler.kube.client.api import ApiClient
from scheduler.kube.watch.handover import newest_version, within
from scheduler.kube.watch.reflector import Reflector
from scheduler.kube.writes.writer import Writer
from scheduler.model.kind import Kind
from scheduler.model.record import ObjectKey

logger = logging.getLogger(__name__)

#: Seconds after which the API server has given up on a patch: it queues for 15, and then has 60.
_PATCH_LIFETIME = 75.0


class CriticalKinds:
    """Tells which of those kinds cannot be relied on, and makes them safe for a new leader."""

    def __init__(
        self,
        client: ApiClient,
        reflectors: Mapping[Kind[object], Reflector[Any]],
        engine: Engine,
        writer: Writer | None,
    ) -> None:
        """`writer` is None in a dry run."""
        self._client, self._engine, self._writer = client, engine, writer
        self._reflectors = {k: each for k, each in reflectors.items() if k.critical or k.spec}
        reservers = next(iter(engine.frameworks)).all_reservers
        self._written = [kind for each in reservers for kind in each.patches if kind.critical]
        #: Whether an earlier leader's write may yet land, or has landed unseen.
        self._taking_over = False

    def unlisted(self) -> dict[Kind[object], str]:
        """Return the kinds whose objects are not known to be current, each with the reason."""
        found = {
            kind: each.unavailable or "the API server has yet to answer"
            for kind, each in self._reflectors.items()
            if (each.stale or each.outdated or not each.resource_version)
            and not (kind.critical and each.is_absent)
        }
        if self._taking_over:
            return dict.fromkeys(self._written, "a new leader is catching up") | found
        return found

    async def take_over(self) -> None:
        """See an earlier leader's writes to critical kinds, and void those that are in flight.

        The kinds count as unlisted meanwhile. An object that refuses its patch, which a tenant can
        arrange, holds up only its own pods, until no earlier write to it can be left.
        """
        self._taking_over = True
        for kind in self._written:
            await self._catch_up(self._reflectors[kind])
        loop = asyncio.get_running_loop()
        deadline, refused = loop.time() + _PATCH_LIFETIME, dict[ObjectKey, tuple[Patch, str]]()

        def on_refusal(patch: Patch, why: str) -> None:
            logger.warning("Cannot write to %s, so its pods wait: %s", patch.record, why)
            refused[patch.key] = patch, why

        def is_settled(patch: Patch) -> bool:
            latest = self._reflectors[patch.kind].get(patch.namespace, patch.name)
            return latest != patch.stored or patch.key in refused

        if writer := self._writer:
            for patch in (patches := self._engine.void_earlier_patches()):
                writer.patches.write(patch, patch.namespace, partial(on_refusal, patch))
            for patch in patches:
                await within(deadline - loop.time(), partial(is_settled, patch))
        self._taking_over = False
        if refused:
            await asyncio.sleep(deadline - loop.time())
        for patch, why in refused.values():
            self._engine.patch_refused(patch, why)

    async def _catch_up(self, reflector: Reflector[Any]) -> None:
        await within(None, lambda: bool(reflector.resource_version) or reflector.is_absent)
        if not reflector.is_absent:
            version = await newest_version(self._client, reflector.kind)
            await within(None, lambda: int(reflector.resource_version or -1) >= version)
