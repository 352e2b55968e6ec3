"""Leader election on a Lease, compatible with client-go's.

No two clocks are compared. A leader trusts its Lease for `renew_deadline` from before it sent the
last renewal. A standby waits the longer `lease_duration` from after it saw that renewal.
"""

import asyncio
import logging
import math
import secrets
import socket
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

import msgspec

from scheduler.framework.configuration import LeaderElection
from scheduler.kube.client.access import PolicyRule
from scheduler.kube.client.api import ApiClient
from scheduler.kube.client.errors import ApiError
from scheduler.model.leases import serving

logger = logging.getLogger(__name__)

_GROUP = "coordination.k8s.io"
#: `TRANSITIONS/VERSION`: a pod watch that has reached VERSION has seen all that the leader bound.
#: TRANSITIONS ties it to that leader, since other electors carry annotations along unread.
HANDOVER = "berth/handover"
#: A standby reads this many times in a retry period, since it cannot act on what it has not seen.
_READS_PER_PERIOD = 4


class _LeaseSpec(msgspec.Struct, rename="camel", omit_defaults=True):
    """The `spec` of a Lease."""

    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int = 0


class _StoredLease(msgspec.Struct):
    """A Lease as the API server returned it."""

    #: Whole, because an update replaces it.
    metadata: dict[str, Any]
    spec: _LeaseSpec = msgspec.field(default_factory=_LeaseSpec)

    @property
    def version(self) -> int:
        return int(self.metadata.get("resourceVersion", 0))


def _now() -> float:
    """Return Linux's boot time, which unlike the monotonic clock runs on through a suspend."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def lease_rules(election: LeaderElection) -> tuple[PolicyRule, ...]:
    """Return the permissions that leader election needs."""
    namespace, name = election.lease_namespace, election.lease_name
    return (
        PolicyRule("create", "leases", _GROUP, namespace=namespace),
        PolicyRule("get", "leases", _GROUP, namespace=namespace, name=name),
        PolicyRule("update", "leases", _GROUP, namespace=namespace, name=name),
    )


class Elector:
    """One replica's part in leader election. Call `acquire`, then `hold`, and again after a loss.

    It never patches: API Priority and Fairness gives its leader-election level to get, create and
    update alone.
    """

    def __init__(self, client: ApiClient, election: LeaderElection, names: Sequence[str]) -> None:
        self.identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        #: Called when the Lease has gone back to an earlier version, as only a restore makes it.
        self.on_restore: Callable[[], None] = lambda: None
        self._client = client
        self._election = election
        self._names = names
        self._collection = f"/apis/{_GROUP}/v1/namespaces/{election.lease_namespace}/leases"
        self._path = f"{self._collection}/{election.lease_name}"
        self._deadline = -math.inf
        #: The Lease as last seen, whether it still exists, and when that last changed.
        self._lease: _StoredLease | None = None
        self._exists = False
        self._changed = -math.inf
        self._last_error = ""

    def __str__(self) -> str:
        return f"Lease {self._election.lease_namespace}/{self._election.lease_name}"

    def may_write(self) -> bool:
        """Whether this replica holds the Lease, and renewed it within `renew_deadline`."""
        return _now() < self._deadline

    async def acquire(self, ready: asyncio.Event) -> int | None:
        """Follow the Lease, and take it when it is free and `ready` is set.

        Return the version of pods that includes all that earlier leaders bound, if that is known.
        """
        while True:
            pause = self._election.retry_period / _READS_PER_PERIOD
            try:
                await self._read()
                if (wait := self._free_in()) > 0:
                    pause = min(pause, wait)
                elif ready.is_set():
                    handover = self._handover()
                    await self._take_or_renew()
                    return handover
                else:
                    await asyncio.wait_for(ready.wait(), pause)
                    continue
            except TimeoutError:
                continue
            except ApiError as error:
                self._log_error(error)
                pause = max(pause, error.retry_after)
            await asyncio.sleep(pause)

    async def hold(self) -> None:
        """Renew the Lease. Return when it is lost."""
        pause, unsure = self._election.retry_period, False
        while True:
            await asyncio.sleep(min(pause, max(0.0, self._deadline - _now())))
            if not self.may_write():
                return
            try:
                async with asyncio.timeout(self._deadline - _now()):
                    if unsure:
                        await self._read()
                    if not self._is_ours():
                        self._deadline = -math.inf
                        return
                    await self._take_or_renew()
                pause, unsure = self._election.retry_period, False
            except TimeoutError:
                return
            except ApiError as error:
                self._log_error(error)
                pause, unsure = self._election.retry_period / _READS_PER_PERIOD, True

    async def release(self, handover: int | None) -> None:
        """Let a standby take over at once. If that fails, the Lease runs out by itself."""
        if not self._is_ours():
            return
        try:
            # A renewal that was cut off may have changed the version.
            await self._read()
            if self._lease is None or not (self._exists and self._is_ours()):
                return
            spec = msgspec.structs.replace(
                self._lease.spec, holder_identity="", lease_duration_seconds=1
            )
            await self._write(spec, handover)
            logger.info("Released %s", self)
        except ApiError as error:
            logger.warning("Cannot release %s: %s", self, error)

    def _is_ours(self) -> bool:
        return self._lease is not None and self._lease.spec.holder_identity == self.identity

    def _free_in(self) -> float:
        """Return the seconds until the Lease may be taken. A deleted one's holder may not know."""
        if self._lease is None or not self._lease.spec.holder_identity:
            return 0.0
        if self._is_ours():
            # Writes from its own last term need the same time to land as anyone's.
            margin = self._election.lease_duration - self._election.renew_deadline
            return self._deadline + margin - _now()
        return self._changed + self._lease.spec.lease_duration_seconds - _now()

    def _handover(self) -> int | None:
        if self._lease is None:
            return 0  # Nobody has led.
        note = self._lease.metadata.get("annotations", {}).get(HANDOVER, "")
        transitions, _, version = note.partition("/")
        spec = self._lease.spec
        if spec.holder_identity or transitions != str(spec.lease_transitions):
            return None
        return int(version) if version.isascii() and version.isdecimal() else None

    async def _take_or_renew(self) -> None:
        stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = _LeaseSpec(self.identity, math.ceil(self._election.lease_duration), stamp, stamp)
        if self._lease is not None:
            old, ours = self._lease.spec, self._is_ours()
            spec.acquire_time = old.acquire_time if ours else stamp
            spec.lease_transitions = old.lease_transitions + (not ours)
        sent = _now()
        await self._write(spec, None)
        self._deadline = sent + self._election.renew_deadline

    async def _write(self, spec: _LeaseSpec, handover: int | None) -> None:
        """Create or update the Lease. Its version makes this fail if another wrote first."""
        metadata: dict[str, Any] = {"name": self._election.lease_name}
        method, path = "POST", self._collection
        if self._lease is not None and self._exists:
            metadata, method, path = dict(self._lease.metadata), "PUT", self._path
        notes = {k: v for k, v in metadata.get("annotations", {}).items() if k != HANDOVER}
        notes |= serving(self._names, spec.lease_transitions)
        if handover is not None:
            notes[HANDOVER] = f"{spec.lease_transitions}/{handover}"
        body = {"metadata": metadata | {"annotations": notes}, "spec": spec}
        self._observe(await self._client.send(method, path, body, deadline=self._request_timeout))

    async def _read(self) -> None:
        try:
            self._observe(await self._client.get(self._path, deadline=self._request_timeout))
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            if self._exists:
                self._exists, self._changed = False, _now()

    @property
    def _request_timeout(self) -> float:
        """Seconds for a request. One that hangs must leave time for another."""
        return self._election.renew_deadline / 2

    def _observe(self, reply: bytes) -> None:
        try:
            lease = msgspec.json.decode(reply, type=_StoredLease)
        except msgspec.DecodeError as error:
            raise ApiError(f"unreadable reply ({error})") from None
        old, holder = self._lease, lease.spec.holder_identity
        if old is not None and lease.version < old.version:
            self.on_restore()
        if old is None or old.spec != lease.spec:
            self._changed = _now()
        if holder not in ("", self.identity, old and old.spec.holder_identity):
            logger.info("Standing by: %s holds %s", holder, self)
        self._lease, self._exists, self._last_error = lease, True, ""

    def _log_error(self, error: ApiError) -> None:
        if error.status != HTTPStatus.CONFLICT and str(error) != self._last_error:
            self._last_error = str(error)
            logger.warning("Cannot take or renew %s: %s", self, error)
