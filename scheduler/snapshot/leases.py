"""Leases, judged by the cluster's own clock, so that a snapshot is read as of when it was taken."""

import time
from datetime import datetime

import msgspec

from scheduler.model import wire
from scheduler.model.leases import served
from scheduler.model.record import Record
from scheduler.snapshot.objects import Manifest, Snapshot
from scheduler.snapshot.values import mentioned

_API_SERVER = "apiserver.kubernetes.io/identity"


class _Metadata(wire.Wire, frozen=True):
    """The labels and annotations of a Lease."""

    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class _Spec(wire.Wire, frozen=True):
    """A `coordination/v1` LeaseSpec."""

    holder_identity: str | None = None
    lease_duration_seconds: int = 0
    lease_transitions: int = 0
    renew_time: datetime | None = None


class _WireLease(wire.Wire, frozen=True):
    """A `coordination/v1` Lease."""

    metadata: _Metadata
    spec: _Spec = _Spec()


_decode = msgspec.json.Decoder(_WireLease).decode


class Lease(Record, frozen=True):
    """Who held a Lease when the snapshot was taken."""

    namespace: str
    name: str
    #: Its holder's host name, which in a cluster is a pod's name. Empty once it has run out.
    host: str
    #: The scheduler names of the Berth that held it last, if one did.
    serves: tuple[str, ...]
    #: Whether the others were judged by its time.
    is_clock: bool

    @property
    def held(self) -> bool:
        """Whether it has a holder, and has not run out."""
        return bool(self.host)


def read_leases(snapshot: Snapshot, now: float | None = None) -> list[Lease]:
    """Return the snapshot's Leases, each judged held or not by the cluster's own time.

    An API server renews a Lease of its own every 10 s, so the newest such tells the time. That
    errs towards "held". Without one, `now` serves, or else the latest renewal of any.
    """
    found = [(manifest, manifest.decode(_decode)) for manifest in snapshot.of_kind("Lease")]
    clocks = [lease for manifest, lease in found if _is_an_api_servers(manifest, lease)]
    clock = max(clocks or (lease for _, lease in found), key=_renewed, default=None)
    if clock and (clocks or now is None):
        now = _renewed(clock)
    return [
        Lease(
            namespace=manifest.namespace,
            name=manifest.name,
            host=_host(lease, now or 0.0),
            serves=served(lease.metadata.annotations or {}, lease.spec.lease_transitions),
            is_clock=lease is clock,
        )
        for manifest, lease in found
    ]


def time_of(snapshot: Snapshot) -> float:
    """Return when the snapshot was taken, by an API server's Lease. Without one, that is now."""
    own = (each for each in snapshot.of_kind("Lease") if mentioned([each], _API_SERVER))
    found = ((manifest, manifest.decode(_decode)) for manifest in own)
    renewals = (_renewed(lease) for each, lease in found if _is_an_api_servers(each, lease))
    return max(renewals, default=0.0) or time.time()


def _is_an_api_servers(manifest: Manifest, lease: _WireLease) -> bool:
    return manifest.namespace == "kube-system" and _API_SERVER in (lease.metadata.labels or ())


def _renewed(lease: _WireLease) -> float:
    return lease.spec.renew_time.timestamp() if lease.spec.renew_time else 0.0


def _host(lease: _WireLease, now: float) -> str:
    holder = lease.spec.holder_identity or ""
    if _renewed(lease) + lease.spec.lease_duration_seconds < now:
        return ""
    return holder.partition("_")[0] or holder
