"""A gang's decision in words, as clauses with no capital and no full stop."""

from collections import Counter

from scheduler.diagnosis.gangs.more_nodes import MoreNodes
from scheduler.diagnosis.quantities import spell_amount
from scheduler.model.words import counted, some_of
from scheduler.snapshot.gang_decisions import GangDecider, GangDecision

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
    if decision.short_of:
        amounts = dict(gang.pod_group.min_resources if gang.pod_group else ())
        asked = " and ".join(f"{spell_amount(n, amounts[n])} {n}" for n in decision.short_of)
        words = f"its minResources ask for {asked}, and less is free"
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


def where(decider: GangDecider, decision: GangDecision) -> str:
    """Return the nodes of a gang that starts, and the smallest domain that has them all."""
    counts = Counter(decision.nodes.values())
    names = [f"{name} ({n:,})" if n > 1 else name for name, n in sorted(counts.items())]
    label = domain_of(decider, decision)
    return f"on {some_of(names, 6)}" + (f", all in {label}" if label else "")


def domain_of(decider: GangDecider, decision: GangDecision) -> str | None:
    """Return the smallest topology domain that has all of a gang's nodes, as `key=value`."""
    cluster, gang = decider.cluster, decision.gang
    hosts = {*decision.nodes.values(), *(pod.node_name for pod in cluster.groups.members(gang.key))}
    nodes = [node for node in map(cluster.nodes.get, hosts) if node]
    for key in decider.framework_for(gang.waiting[0]).profile.gang_args.topology_keys:
        values = {node.labels.get(key) for node in nodes}
        if len(values) == 1 and None not in values:
            return f"{key}={values.pop()}"
    return None
