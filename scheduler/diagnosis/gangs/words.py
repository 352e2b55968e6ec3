"""A gang's decision in words, as clauses with no capital and no full stop."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from scheduler.diagnosis.gangs.conventions import mark_of
from scheduler.diagnosis.gangs.more_nodes import MoreNodes
from scheduler.engine.gangs.gang import Gang
from scheduler.model.amounts import spell_amount
from scheduler.model.conventions import coscheduling, kueue
from scheduler.model.pod import Pod
from scheduler.model.words import counted, some_of
from scheduler.snapshot.gang_decisions import GangDecider, GangDecision
from scheduler.state.cluster import Cluster

_NUMBERS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_LEAVING = " once the preempted pods are gone"


def spell_more(more: MoreNodes) -> str:
    """Return words such as "two more nodes like gpu-1"."""
    number = _NUMBERS[more.number] if more.number < len(_NUMBERS) else f"{more.number:,}"
    return f"{number} more node{'s' * (more.number > 1)} like {more.like}"


def how_many_fit(decision: GangDecision, more: MoreNodes | None = None) -> str:
    """Return how many members fit, as in "3 of 4 fit", for a gang that has been tried."""
    gang, fit = decision.gang, len(decision.nodes)
    if decision.state == "Error":
        return decision.why
    if decision.short_of and not decision.nearest:
        amounts = dict(gang.pod_group.min_resources if gang.pod_group else ())
        asked = " and ".join(f"{spell_amount(n, amounts[n])} {n}" for n in decision.short_of)
        words = f"its minResources ask for {asked}, and less is free"
    elif decision.too_few_domains:
        words = str(decision.too_few_domains)
    elif decision.nearest:
        words = decision.nearest
    else:
        of = len(gang.waiting) if decision.state == "Fits" else gang.missing
        other = "the other " if gang.placed_or_done else ""
        words = f"{fit:,} of {other}{of:,} {'fits' if fit == 1 else 'fit'}"
        if gang.placed_or_done:
            words = f"{gang.placed_or_done:,} placed, and {words}"
    if decision.state == "Preempts":
        victims = decision.victims
        words += f" by preempting {counted(len(victims), 'pod')}" if victims else _LEAVING
    return f"{words}; {spell_more(more)} would do" if more else words


def lacking_members(gang: Gang) -> str:
    """Return the members that a waiting gang lacks, as in "2 members" or "1 pod of task ps"."""
    tasks, lacking = gang.absent_tasks, gang.missing - len(gang.waiting)
    parts = [f"{counted(n, 'pod')} of task {task}" for task, n in sorted(tasks.items())]
    if (others := lacking - tasks.total()) > 0:
        parts.append(counted(others, "other member" if tasks else "member"))
    return some_of(parts)


def judged_alone(pod: Pod) -> str:
    """Return what a member of a scheduler without Berth's gangs has, and why it does not count."""
    group, scheduler = pod.spec.group, pod.spec.scheduler_name
    if mark := mark_of(pod):
        assert group
        if group.key.api == coscheduling.API:
            return f"{mark.field}, but {scheduler} is taken to know no gangs"
        return f"{mark.field}, but Berth does not work out how {scheduler} places such a gang"
    if group and any(rule.required and not rule.exclusive for rule in group.topologies):
        return f"the annotation {kueue.REQUIRED}, which {scheduler} is taken not to read"
    return ""


def where(decider: GangDecider, decision: GangDecision) -> str:
    """Return the nodes of a gang that starts, and their domains."""
    domain = domain_of(decider, decision)
    inside = f"all in {domain}" if domain else spell_domains(decision.domains)
    return f"on {spell_nodes(decision.nodes.values())}" + (f", {inside}" if inside else "")


def spell_nodes(names: Iterable[str]) -> str:
    """Return the first few of some pods' nodes, with a count for each that has several."""
    counts = sorted(Counter(names).items())
    return some_of([f"{name} ({n:,})" if n > 1 else name for name, n in counts], 6)


def spell_domains(domains: Mapping[str, Sequence[str]]) -> str:
    """Return words such as "in example.com/rack=a, b", or "" for no domain."""
    return " and ".join(f"in {label}={some_of(values)}" for label, values in domains.items())


def domain_of(decider: GangDecider, decision: GangDecision) -> str | None:
    """Return the one domain that has all of a gang's nodes, as `key=value`."""
    cluster, gang = decider.cluster, decision.gang
    hosts = {*decision.nodes.values(), *(pod.node_name for pod in cluster.groups.members(gang.key))}
    keys = decider.framework_for(gang.waiting[0]).profile.gang_args.topology_keys
    return shared_domain(cluster, hosts, decision.domains, keys)


def shared_domain(
    cluster: Cluster,
    hosts: Iterable[str],
    asked: Mapping[str, Sequence[str]],
    topology_keys: Sequence[str],
) -> str | None:
    """Return a domain with all these nodes: of a label that was asked for, or else the smallest.

    There is none if they are in several domains of a label that was asked for.
    """
    if any(len(values) > 1 for values in asked.values()):
        return None
    nodes = [node for node in map(cluster.nodes.get, hosts) if node]
    for key in (*asked, *topology_keys):
        values = {node.labels.get(key) for node in nodes}
        if len(values) == 1 and None not in values:
            return f"{key}={values.pop()}"
    return None
