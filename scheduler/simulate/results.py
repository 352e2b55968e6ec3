"""Reading the answer off a simulated cluster in which nothing moves any more."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from scheduler.diagnosis.devices.errors import advice_on_error
from scheduler.diagnosis.hints import hint, with_hint
from scheduler.framework.faults import PodError
from scheduler.model.node import HOSTNAME, Node
from scheduler.model.pod import Pod
from scheduler.model.resources import CPU, MEMORY, is_extended
from scheduler.model.suggest import did_you_mean
from scheduler.model.words import distinct
from scheduler.simulate.applying import AppliedWorkload
from scheduler.simulate.control_loop import ControlLoop
from scheduler.simulate.outcome import STRANDED, PodResult, ResourceUsage, WorkloadResult
from scheduler.simulate.simulated_cluster import SimulatedCluster, TrackedPod
from scheduler.snapshot.objects import Ref
from scheduler.snapshot.reservations import held_back_from, released

_NO_NODE_HELPS = "It waits for its Queue's limit, which more nodes do not raise."


def placements(loop: ControlLoop, of_gangs: Mapping[str, str]) -> list[PodResult]:
    """Return where each reported pod ends up, and why for one that has no node.

    `of_gangs` has the hint for each waiting member of a gang, by its UID.
    """
    sim = loop.sim
    held = [tracked for each in loop.controllers.values() for tracked in each.never_created()]
    reported = [tracked for tracked in sim if tracked.reported]
    hints: dict[Hashable, str] = {}
    found = []
    for done, tracked in enumerate(reported):
        if not done % 100:
            sim.progress("Explaining", done, len(reported))
        pod = tracked.pod
        if pod.uid in of_gangs and not (pod.spec.gates or tracked.over_quota):
            found.append(_waiting(tracked, of_gangs[pod.uid]))
        else:
            found.append(_created(sim, tracked, hints))
    return found + [_not_created(sim, tracked) for tracked in held]


def _created(sim: SimulatedCluster, tracked: TrackedPod, hints: dict[Hashable, str]) -> PodResult:
    pod, message = tracked.pod, tracked.message
    if node := sim.cluster.nodes.get(pod.node_name):
        if (seconds := tracked.seconds_tolerated(node.taints)) is not None:
            message = f"It tolerates a NoExecute taint on its node for only {seconds} s at a time."
    elif pod.spec.gates:
        message = f"It is held by scheduling gates: {', '.join(pod.spec.gates)}."
    elif sim.engine.queue.get(pod.uid):
        alike = tracked.owner, pod.spec, message
        if alike not in hints:
            hints[alike] = _hint(sim, pod)
        return _waiting(tracked, hints[alike])
    return PodResult(pod, tracked.owner, message, over_quota=tracked.over_quota)


def _waiting(tracked: TrackedPod, words: str) -> PodResult:
    """Return the result for a pod that the engine has tried, with a hint."""
    advice = f"{with_hint('', words)} {_NO_NODE_HELPS * tracked.past_limit}".strip()
    return PodResult(
        tracked.pod, tracked.owner, tracked.message, advice, past_limit=tracked.past_limit
    )


def _hint(sim: SimulatedCluster, pod: Pod) -> str:
    framework = sim.frameworks[pod.spec.scheduler_name]
    try:
        if pod.spec.resource_claims:
            framework.filter(pod)
        return _reserved(sim, pod) or hint(framework, pod, redact=False)
    except PodError:
        return advice_on_error(sim.cluster, sim.snapshot, pod)


def _reserved(sim: SimulatedCluster, pod: Pod) -> str:
    """Return a hint that names a reservation, if the pod would fit but for reserved room."""
    if not sim.reservations:
        return ""
    with released(sim.reservations, sim.cluster):
        rows = sim.frameworks[pod.spec.scheduler_name].filter(pod).rows
    names = [sim.cluster.nodes.by_row[row].name for row in rows]
    return f"the pod is {held_back_from(names, sim.reservations)}." if names else ""


def _not_created(sim: SimulatedCluster, tracked: TrackedPod) -> PodResult:
    pod, outlook = replace(tracked.pod, node_name=""), ""
    if tracked.blocked and not tracked.over_quota:
        try:
            evaluation = sim.frameworks[pod.spec.scheduler_name].filter(pod)
            outlook = "" if len(evaluation.rows) else f"Even then: {evaluation.failure_message()}"
        except PodError as error:
            outlook = f"Even then: {error}."
    return PodResult(
        pod, tracked.owner, tracked.message, outlook, tracked.over_quota, tracked.refused
    )


def usage(
    sim: SimulatedCluster, nodes: Collection[str], also: Iterable[str] = ()
) -> dict[str, ResourceUsage]:
    """Return these nodes' use of CPU, memory, extended resources, devices and those of `also`."""
    table, resources = sim.cluster.nodes, sim.cluster.resources
    rows = [table.rows[name] for name in nodes]
    offers = {table.by_row[row].allocatable for row in rows}
    extended = sorted({name for offer in offers for name, _ in offer if is_extended(name)})
    found = {}
    for name in dict.fromkeys((CPU, MEMORY, *extended, *also)):
        allocatable = int(resources[name].allocatable[rows].sum())
        free = int(resources[name].free[rows].sum())
        found[name] = ResourceUsage(allocatable - free, allocatable)
    return found | dict(sim.claims.usage(rows))


def absent_schedulers(
    found: Sequence[PodResult], schedulers: Mapping[str, bool] | None
) -> Iterator[str]:
    """Yield a note for each scheduler that may not exist, but whose pods are placed."""
    for name in sorted({each.pod.spec.scheduler_name for each in found if each.pod.node_name}):
        if schedulers is not None and name not in schedulers:
            guess = did_you_mean(name, schedulers)
            yield (
                f'No scheduler "{name}" was found: no Lease has its name, and it has tried no pod. '
                "That is no proof, since a scheduler needs no such Lease. Its pods are placed as "
                f"if it were running, and stay Pending if it is not.{guess}"
            )


def partial_answers(sim: SimulatedCluster) -> Iterator[str]:
    """Yield a note for each set of fields that other schedulers' pods are judged without."""
    owners: dict[tuple[str, str], set[str]] = {}
    for tracked in sim:
        if tracked.reported and tracked.left_out:
            key = ", ".join(tracked.left_out), tracked.pod.spec.scheduler_name
            owners.setdefault(key, set()).add(str(tracked.owner))
    for (fields, scheduler), names in owners.items():
        yield (
            f"The answer for {distinct(names)} is partial: Berth does not evaluate {fields}, "
            f"which {scheduler} may."
        )


def absent_hostnames(found: Sequence[PodResult], nodes: Iterable[Node]) -> Iterator[str]:
    """Yield a note if pods have rules per host name, and a hand-written node lacks that label."""
    if unnamed := sorted(node.name for node in nodes if HOSTNAME not in node.labels):
        for spec in {each.pod.spec for each in found}:
            terms = (*spec.pod_affinity.required, *spec.pod_affinity.forbidden)
            if HOSTNAME in {t.topology_key for t in terms} | {c.topology_key for c in spec.spread}:
                yield (
                    f"Some pods have rules per {HOSTNAME}, and {len(unnamed):,} of the nodes, such "
                    f"as {unnamed[0]}, lack that label. Add it, or the rules will not work."
                )
                return


def summarize(
    applications: Iterable[AppliedWorkload], placements: Sequence[PodResult], loop: ControlLoop
) -> Iterator[WorkloadResult]:
    """Yield a record for each workload that was applied."""
    pods: dict[Ref, list[PodResult]] = defaultdict(list)
    for each in placements:
        for ref in {each.owner, Ref("Pod", each.pod.namespace, each.pod.name)}:
            pods[ref].append(each)
    gone = defaultdict(list)
    for eviction in loop.evictions:
        if not eviction.replaced:
            gone[eviction.owner].append(eviction)

    for application in applications:
        ref, wanted = application.ref, application.wanted
        old = loop.controllers[ref].outdated
        homeless = [each for each in pods[ref] if not each.pod.node_name]
        problems = [each.explanation for each in homeless]
        problems += filter(None, [application.refusal])
        placed = [each.pod for each in pods[ref] if each.pod.node_name and each.pod.name not in old]
        if ref.kind == "DaemonSet":  # It wants no pod on a node that it has been driven from.
            wanted -= len(gone[ref])
        else:
            running = [pod for pod in placed if not loop.sim.is_unreachable(pod.node_name)]
            problems += [STRANDED] * (len(running) < len(placed))
            problems += (eviction.loss for eviction in gone[ref])
            placed = running
        if old:
            problems.append(f"Its update stalls with {len(old):,} of its old pods left.")
        yield WorkloadResult(
            ref=ref,
            wanted=wanted,
            placed=min(len(placed), wanted),
            fine=not problems and len(placed) >= wanted,
            over_quota=bool(application.refusal) or any(each.over_quota for each in pods[ref]),
            refused=any(each.refused for each in pods[ref]),
            caveats=[*application.caveats, *loop.sim.namespace_rules.unchecked(ref.namespace)],
            message=problems[0] if problems else application.why_no_pod(),
            past_limit=bool(homeless) and homeless[0].past_limit,
            recreated=application.note if application.is_recreated else "",
        )
