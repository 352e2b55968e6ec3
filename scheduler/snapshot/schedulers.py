"""Which scheduler names exist in a cluster, and whether something serves them."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

import msgspec

from scheduler.config.load import DEFAULT_NAME
from scheduler.model import wire
from scheduler.snapshot.installed import DEFAULT_SCHEDULER, Release
from scheduler.snapshot.leases import Lease
from scheduler.snapshot.objects import Snapshot

_UPSTREAM_LEASE = ("kube-system", "kube-scheduler")


class _Pod(wire.Wire, frozen=True):
    """A Pod, of which only the scheduler's name and the status are read."""

    spec: wire.PodOutlineSpec
    status: wire.PodStatus = wire.PodStatus()


_POD = msgspec.json.Decoder(_Pod)


def find_schedulers(
    snapshot: Snapshot, leases: Sequence[Lease], releases: Sequence[Release]
) -> dict[str, bool] | None:
    """Return the scheduler names that exist, each with whether a scheduler runs under it.

    False takes evidence: a Lease that nobody holds, or a Berth that cannot be scheduling. Return
    None where the Leases are not known, for then any name may have a scheduler.
    """
    if not leases or "Lease" in snapshot.unreadable:
        return None
    asked_for = _names_asked_for(snapshot)
    running = {name: True for name, answered in asked_for.items() if answered}
    evidence = [(n, lease.held) for lease in leases for n in _names(lease, releases, asked_for)]
    evidence += _without_a_lease(leases, releases)
    running |= {name: False for name, _ in evidence}
    running |= {name: True for name, held in evidence if held}
    # A managed cluster may hide kube-scheduler altogether.
    if not any((lease.namespace, lease.name) == _UPSTREAM_LEASE for lease in leases):
        running[DEFAULT_SCHEDULER] = True
    return dict(sorted(running.items()))


def scheduler_leases(
    snapshot: Snapshot, leases: Sequence[Lease], releases: Sequence[Release]
) -> list[Lease]:
    """Return the Leases that `find_schedulers` learns something from."""
    asked_for = _names_asked_for(snapshot)
    return [lease for lease in leases if lease.is_clock or _names(lease, releases, asked_for)]


def _names_asked_for(snapshot: Snapshot) -> dict[str, bool]:
    """Return the scheduler names of pods, each with whether one of those pods was attempted."""
    names: dict[str, bool] = {}
    for manifest in snapshot.of_kind("Pod"):
        with suppress(ValueError):  # The engine reports a pod that cannot be read.
            pod = _POD.decode(manifest.data)
            if not names.get(pod.spec.scheduler_name):
                names[pod.spec.scheduler_name] = any(
                    c.type == "PodScheduled" and c.reason != "SchedulingGated"
                    for c in pod.status.conditions
                )
    return names


def _names(lease: Lease, releases: Sequence[Release], asked_for: Collection[str]) -> Sequence[str]:
    """Return the scheduler names that the Lease's holder serves."""
    if lease.serves:
        return lease.serves
    if (lease.namespace, lease.name) == _UPSTREAM_LEASE:
        return (DEFAULT_SCHEDULER,)
    for release in releases:
        if _lease_of(release) == (lease.namespace, lease.name):
            return [profile.scheduler_name for profile in release.configuration.profiles]
    # By custom, another scheduler's Lease has the scheduler's name.
    named = lease.name in (*asked_for, DEFAULT_NAME) or lease.name.endswith("-scheduler")
    return (lease.name,) if named and lease.name != _UPSTREAM_LEASE[1] else ()


def _without_a_lease(
    leases: Sequence[Lease], releases: Sequence[Release]
) -> Iterator[tuple[str, bool]]:
    """Yield each release's names, with whether it has no Lease and its pods show it running."""
    present = {(lease.namespace, lease.name) for lease in leases}
    for release in releases:
        running = release.ready and not release.dry_run and _lease_of(release) not in present
        for profile in release.configuration.profiles:
            yield profile.scheduler_name, running


def _lease_of(release: Release) -> tuple[str, str] | None:
    election = release.configuration.leader_election
    return (election.lease_namespace, election.lease_name) if election.enabled else None
