"""What to say of the gangs that a simulation leaves waiting."""

from collections.abc import Iterable

from scheduler.diagnosis.gangs.more_nodes import fewest_nodes
from scheduler.diagnosis.gangs.standing import Assessor, Standing
from scheduler.diagnosis.gangs.words import how_many_fit
from scheduler.diagnosis.hints import hint
from scheduler.model.groups import GroupKey
from scheduler.model.pod import Pod
from scheduler.model.suggest import did_you_mean
from scheduler.simulate.world import World
from scheduler.state.trial import Trial


def gang_hints(world: World, asked: Iterable[Pod]) -> dict[str, str]:
    """By UID, for the waiting members of these pods' gangs."""
    assessor = Assessor(world.cluster, world.engine.framework_for)
    keys = {pod.spec.group.key[:2] for pod in asked if pod.spec.group and not pod.node_name}
    pending: dict[GroupKey, list[Pod]] = {}
    for pod in world.engine.pending_pods() if keys else ():
        group = pod.spec.group
        if group and group.key[:2] in keys and assessor.framework_for(pod).profile.gangs:
            pending.setdefault(group.key, []).append(pod)
    hints: dict[str, str] = {}
    for members in pending.values():
        standing = assessor.assess(members)
        if standing.state in ("Waiting", "DoesNotFit"):
            words = _hint(world, assessor, standing)
            hints |= dict.fromkeys((pod.uid for pod in members), words)
    return hints


def _hint(world: World, assessor: Assessor, standing: Standing) -> str:
    gang = standing.gang
    if gang.terms is None:
        names = [key[1] for key in world.cluster.groups.declared if key[0] == gang.key[0]]
        return did_you_mean(gang.key[1], names).strip()
    if standing.state == "Waiting":
        present = gang.settled + len(gang.waiting)
        return "" if gang.terms.problem else f"it has {present:,} of {gang.min_member:,}."
    more = fewest_nodes(assessor, world.snapshot, standing)
    words = f"{how_many_fit(standing, more)}."
    if not standing.stuck or (more and standing.nodes):
        return words
    with Trial(world.cluster) as trial:
        assessor.enact(standing, trial)
        first = standing.stuck[0]
        own = hint(assessor.framework_for(first), first, redact=False)
    return f"{words} For {first.name}, {own}" if own else words
