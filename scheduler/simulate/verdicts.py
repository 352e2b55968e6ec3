"""Reading the answer off a world that has come to rest."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from scheduler.diagnosis.hints import hint, with_hint
from scheduler.model.node import HOSTNAME, Node
from scheduler.model.pod import Pod
from scheduler.model.resources import CPU, MEMORY, is_extended
from scheduler.model.suggest import did_you_mean
from scheduler.model.words import distinct
from scheduler.simulate.eviction_delay import seconds_tolerated
from scheduler.simulate.gangs import gang_hints
from scheduler.simulate.outcome import Placement, Usage
from scheduler.simulate.stage import Stage
from scheduler.simulate.world import Tracked, World
from scheduler.snapshot.reservations import held_back_from, lifted
from scheduler.snapshot.view import Progress


def placements(stage: Stage, progress: Progress) -> list[Placement]:
    world = stage.world
    held = [tracked for each in stage.controllers.values() for tracked in each.held_back()]
    asked = [tracked for tracked in world if tracked.asked]
    hints: dict[Hashable, str] = {}
    of_gangs = gang_hints(world, (tracked.pod for tracked in asked))
    found = []
    for done, tracked in enumerate(asked):
        if not done % 100:
            progress("Explaining", done, len(asked))
        pod = tracked.pod
        if pod.uid in of_gangs and not pod.spec.gates:
            advice = with_hint("", of_gangs[pod.uid]).strip()
            found.append(Placement(pod, tracked.owner, tracked.message, advice))
        else:
            found.append(_created(world, tracked, hints))
    return found + [_not_created(world, tracked) for tracked in held]


def _created(world: World, tracked: Tracked, hints: dict[Hashable, str]) -> Placement:
    pod, message = tracked.pod, tracked.message
    if node := world.cluster.nodes.get(pod.node_name):
        if (seconds := seconds_tolerated(pod, tracked.manifest, node.taints)) is not None:
            message = f"It tolerates a NoExecute taint on its node for only {seconds} s at a time."
    elif pod.spec.gates:
        message = f"It is held by scheduling gates: {', '.join(pod.spec.gates)}."
    elif world.engine.queue.get(pod.uid):
        alike = tracked.owner, pod.spec, message
        if alike not in hints:
            framework = world.frameworks[pod.spec.scheduler_name]
            hints[alike] = _reserved(world, pod) or hint(framework, pod, redact=False)
        return Placement(pod, tracked.owner, message, with_hint("", hints[alike]).strip())
    return Placement(pod, tracked.owner, message)


def _reserved(world: World, pod: Pod) -> str:
    """Return a hint that names a reservation, if the pod would fit but for reserved room."""
    if not world.reservations:
        return ""
    with lifted(world.reservations, world.cluster):
        rows = world.frameworks[pod.spec.scheduler_name].filter(pod).rows
    names = [world.cluster.nodes.by_row[row].name for row in rows]
    return f"the pod is {held_back_from(names, world.reservations)}." if names else ""


def _not_created(world: World, tracked: Tracked) -> Placement:
    pod, outlook = replace(tracked.pod, node_name=""), ""
    if tracked.blocked and not tracked.over_quota:
        evaluation = world.frameworks[pod.spec.scheduler_name].filter(pod)
        if not len(evaluation.rows):
            outlook = f"Even then: {evaluation.failure_message()}"
    return Placement(
        pod, tracked.owner, tracked.message, outlook, tracked.over_quota, tracked.refused
    )


def usage(world: World, nodes: Collection[str], also: Iterable[str] = ()) -> dict[str, Usage]:
    """Of CPU, memory, the extended resources that these nodes offer, and `also`."""
    table, resources = world.cluster.nodes, world.cluster.resources
    rows = [table.rows[name] for name in nodes]
    offers = {table.by_row[row].allocatable for row in rows}
    extended = sorted({name for offer in offers for name, _ in offer if is_extended(name)})
    found = {}
    for name in dict.fromkeys((CPU, MEMORY, *extended, *also)):
        allocatable = int(resources[name].allocatable[rows].sum())
        found[name] = Usage(allocatable - int(resources[name].free[rows].sum()), allocatable)
    return found


def absent_schedulers(
    found: Sequence[Placement], schedulers: Mapping[str, bool] | None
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


def partial_answers(world: World) -> Iterator[str]:
    """Yield a note for each set of fields that other schedulers' pods are judged without."""
    owners: dict[tuple[str, str], set[str]] = {}
    for tracked in world:
        if tracked.asked and tracked.left_out:
            key = ", ".join(tracked.left_out), tracked.pod.spec.scheduler_name
            owners.setdefault(key, set()).add(str(tracked.owner))
    for (fields, scheduler), names in owners.items():
        yield (
            f"The answer for {distinct(names)} is partial: Berth does not evaluate {fields}, "
            f"which {scheduler} may."
        )


def absent_hostnames(found: Sequence[Placement], nodes: Iterable[Node]) -> Iterator[str]:
    """A kubelet sets the label, so only a node written by hand lacks it."""
    if unnamed := sorted(node.name for node in nodes if HOSTNAME not in node.labels):
        for spec in {each.pod.spec for each in found}:
            terms = (*spec.pod_affinity.required, *spec.pod_affinity.forbidden)
            if HOSTNAME in {t.topology_key for t in terms} | {c.topology_key for c in spec.spread}:
                yield (
                    f"Some pods have rules per {HOSTNAME}, and {len(unnamed):,} of the nodes, such "
                    f"as {unnamed[0]}, lack that label. Add it, or the rules will not work."
                )
                return
