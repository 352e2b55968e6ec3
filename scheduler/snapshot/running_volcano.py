"""A cluster in which Volcano's scheduler runs, so that the pods that name it are not Berth's."""

from collections.abc import Iterable

from msgspec.structs import replace

from scheduler.config.load import DEFAULT_NAME
from scheduler.engine.instructions import RESERVATION
from scheduler.framework.volcano import APP, is_volcanos_scheduler
from scheduler.model.conventions.volcano import SCHEDULER_NAME
from scheduler.model.pod import decode_pod
from scheduler.snapshot.objects import Manifest, Snapshot
from scheduler.snapshot.values import dig, mentioned
from scheduler.snapshot.view import Policy


def stand_aside(snapshot: Snapshot, policy: Policy) -> Policy:
    """Return the policy without the profile `volcano`, if Volcano runs.

    The snapshot then loses what Berth last said of reservations on those pods, since they are over.
    """
    configuration = policy.configuration
    labelled = (m.decode(decode_pod) for m in snapshot.of_kind("Pod") if mentioned([m], APP))
    found = [str(pod) for pod in labelled if is_volcanos_scheduler(pod, configuration)]
    if not found:
        return policy
    for manifest in [m for m in snapshot.of_kind("Pod") if mentioned([m], RESERVATION)]:
        if dig(pod := manifest.load(), "spec", "schedulerName") == SCHEDULER_NAME:
            for condition in dig(pod, "status", "conditions") or ():
                if message := condition.get("message"):
                    condition["message"] = message.partition(f" {RESERVATION}")[0]
            snapshot.add(Manifest.of(pod, manifest.source))
    others = tuple(p for p in configuration.profiles if p.scheduler_name != SCHEDULER_NAME)
    # A configuration has at least one profile.
    profiles = others or (replace(configuration.profiles[0], scheduler_name=DEFAULT_NAME),)
    configuration = replace(configuration, profiles=profiles)
    return policy._replace(configuration=configuration, running_volcano=min(found))


def left_to_volcano(policy: Policy, scheduler_names: Iterable[str]) -> list[str]:
    """Return a note if pods of one of these scheduler names are a running Volcano's."""
    if not any(map(policy.leaves_to_volcano, scheduler_names)):
        return []
    return [
        f"Volcano runs as {policy.running_volcano}, so Berth leaves it the pods that name "
        f"{SCHEDULER_NAME}. It may decide otherwise, by queues and tiers that Berth does not read."
    ]
