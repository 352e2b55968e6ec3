"""The `leaderElection` section."""

import re
from fractions import Fraction

from scheduler.config import schema
from scheduler.framework.configuration import LeaderElection
from scheduler.model.args import Duration
from scheduler.model.field_path import FieldPath, quoted
from scheduler.model.syntax import is_namespace_name, is_object_name, seconds

# client-go stretches the retry period by up to this factor, and a retry must fit in the deadline.
_JITTER = Fraction(6, 5)


def resolve_election(
    written: schema.LeaderElection, first_profile: str, path: FieldPath
) -> LeaderElection:
    """Return the checked settings of leader election, with defaults. Raises `UserError`."""
    defaults = LeaderElection(_lease_name(first_profile))
    lease = _seconds(written.lease_duration, defaults.lease_duration, path / "leaseDuration")
    renew = _seconds(written.renew_deadline, defaults.renew_deadline, path / "renewDeadline")
    retry = _seconds(written.retry_period, defaults.retry_period, path / "retryPeriod")
    election = LeaderElection(
        lease_name=written.resource_name or defaults.lease_name,
        lease_namespace=written.resource_namespace or defaults.lease_namespace,
        enabled=written.leader_elect,
        lease_duration=float(lease),
        renew_deadline=float(renew),
        retry_period=float(retry),
    )
    if election.enabled:
        _check_timing(lease, renew, retry, path)
        _check_lease(election, written.resource_lock, path)
    return election


def _lease_name(scheduler_name: str) -> str:
    """Return a Lease's name for a scheduler's, which may also hold capitals, `_` and `/`."""
    if is_object_name(scheduler_name):
        return scheduler_name
    return re.sub("[^a-z0-9]+", "-", scheduler_name.lower())


def _seconds(written: Duration, default: float, path: FieldPath) -> Fraction:
    return seconds(written, path) or Fraction(default)


def _check_timing(lease: Fraction, renew: Fraction, retry: Fraction, path: FieldPath) -> None:
    if retry < 0:
        (path / "retryPeriod").refuse("must not be negative")
    if renew <= retry * _JITTER:
        (path / "renewDeadline").refuse(
            f"{float(renew):g}s must be more than 1.2 times retryPeriod, which is {float(retry):g}s"
        )
    if lease <= renew:
        (path / "leaseDuration").refuse(
            f"{float(lease):g}s must be more than renewDeadline, which is {float(renew):g}s"
        )
    if lease < 1:
        (path / "leaseDuration").refuse("must be at least 1s: a Lease holds whole seconds")


def _check_lease(election: LeaderElection, lock: str, path: FieldPath) -> None:
    if lock not in ("", "leases"):
        (path / "resourceLock").refuse(f'is {quoted(lock)}; the only lock is "leases"')
    if not is_object_name(election.lease_name):
        (path / "resourceName").refuse(
            f"{quoted(election.lease_name)} cannot name a Lease: "
            'use lower-case letters, digits, "-" and "."'
        )
    if not is_namespace_name(election.lease_namespace):
        (path / "resourceNamespace").refuse(
            f"{quoted(election.lease_namespace)} cannot name a namespace: "
            'use up to 63 lower-case letters, digits and "-"'
        )
