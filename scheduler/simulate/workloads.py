"""Which objects under `-f` are workloads, and what a simulation made of each."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from scheduler.simulate.applying import Application
from scheduler.simulate.outcome import STRANDED, Placement, Workload
from scheduler.simulate.stage import Stage
from scheduler.snapshot.kinds import PODS_AND_WORKLOADS, WORKLOADS
from scheduler.snapshot.objects import Manifest, Ref


def makes_pods(ref: Ref) -> bool:
    return ref.kind in PODS_AND_WORKLOADS


def workloads_in(given: Mapping[Ref, Manifest]) -> dict[Ref, Manifest]:
    """Return the pods and workloads, less those whose controller is given too.

    What `kubectl get all` lists under a Deployment is that Deployment's to make.
    """
    return {
        ref: manifest
        for ref, manifest in given.items()
        if makes_pods(ref) and not (manifest.controller in given and _is_made(manifest))
    }


def _is_made(manifest: Manifest) -> bool:
    """Whether its controller is of a kind that makes such objects."""
    owner = manifest.controller.kind if manifest.controller else ""
    made = {"Deployment": ("ReplicaSet", "Pod"), "CronJob": ("Job", "Pod")}.get(owner, ("Pod",))
    return owner in WORKLOADS and manifest.kind in made


def summarize(
    applications: Iterable[Application], placements: Sequence[Placement], stage: Stage
) -> Iterator[Workload]:
    """Yield a record for each workload that was applied."""
    pods: dict[Ref, list[Placement]] = defaultdict(list)
    for each in placements:
        for ref in {each.owner, Ref("Pod", each.pod.namespace, each.pod.name)}:
            pods[ref].append(each)
    gone = defaultdict(list)
    for eviction in stage.evictions:
        if not eviction.replaced:
            gone[eviction.owner].append(eviction)

    for application in applications:
        ref, wanted = application.ref, application.wanted
        old = stage.controllers[ref].outdated
        troubles = [each.explanation for each in pods[ref] if not each.pod.node_name]
        troubles += filter(None, [application.refusal])
        placed = [each.pod for each in pods[ref] if each.pod.node_name and each.pod.name not in old]
        if ref.kind == "DaemonSet":  # It wants no pod on a node that it has been driven from.
            wanted -= len(gone[ref])
        else:
            running = [pod for pod in placed if not stage.world.is_unreachable(pod.node_name)]
            troubles += [STRANDED] * (len(running) < len(placed))
            troubles += (eviction.loss for eviction in gone[ref])
            placed = running
        if old:
            troubles.append(f"Its update stalls with {len(old):,} of its old pods left.")
        yield Workload(
            ref=ref,
            wanted=wanted,
            placed=min(len(placed), wanted),
            fine=not troubles and len(placed) >= wanted,
            over_quota=bool(application.refusal) or any(each.over_quota for each in pods[ref]),
            refused=any(each.refused for each in pods[ref]),
            caveats=[*application.caveats, *stage.world.namespace_rules.unchecked(ref.namespace)],
            message=troubles[0] if troubles else application.why_no_pod(),
            recreated=application.note if application.is_recreated else "",
        )
