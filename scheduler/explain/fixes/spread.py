"""Changes to topology spread constraints."""

from collections.abc import Iterator

from scheduler.diagnosis.typos import keys_for
from scheduler.explain.fixes.change import Change, Cost, items, replacing
from scheduler.explain.fixes.context import Candidate
from scheduler.plugins.pod_topology_spread import MissingSpreadKey, Skew
from scheduler.snapshot.objects import Json

_PATH = ("topologySpreadConstraints",)


def propose(candidate: Candidate) -> Iterator[Change]:
    """Yield changes that correct or relax the pod's `DoNotSchedule` constraints."""
    if candidate.rejected_for(MissingSpreadKey, Skew).any():
        for constraint in items(candidate.spec, _PATH):
            if constraint["whenUnsatisfiable"] == "DoNotSchedule":
                yield from _change_constraint(candidate, constraint)


def _change_constraint(candidate: Candidate, constraint: Json) -> Iterator[Change]:
    key, known = constraint["topologyKey"], candidate.context.node_labels

    def with_field(field: str, value: object, cost: Cost, why: str = "") -> Change:
        new = constraint | {field: value}
        if value == "ScheduleAnyway":
            new.pop("minDomains", None)  # The API server refuses the two together.
        summary = f"set {field}: {value} in the spread over {key}{why}"
        return Change(summary, cost, replacing(_PATH, constraint, new))

    for meant in keys_for(key, known):
        edit = replacing(_PATH, constraint, constraint | {"topologyKey": meant})
        yield Change(f"correct the spread's topologyKey {key} to {meant}", Cost.TYPO, edit)
    if key not in known:
        yield with_field("whenUnsatisfiable", "ScheduleAnyway", Cost.DROP_IMPOSSIBLE)
        return
    nodes, spec = candidate.cluster.nodes, candidate.pod.spec
    repelling, selected = nodes.repelling(spec.tolerations), nodes.selected_by(spec)
    why = ", so that nodes which the pod cannot use do not count"
    if constraint.get("nodeTaintsPolicy") != "Honor" and repelling.any():
        # After a toleration, if the pod selects those nodes and so was meant to use them.
        yield with_field("nodeTaintsPolicy", "Honor", Cost.UNCORDON, why)
    if constraint.get("nodeAffinityPolicy") == "Ignore":
        yield with_field("nodeAffinityPolicy", "Honor", Cost.UNCORDON, why)
    column = nodes.label(key)
    domains = len(set(column.domains[selected & column.filled & ~repelling].tolist()))
    if 0 < domains < (constraint.get("minDomains") or 1):
        yield with_field("minDomains", domains, Cost.SUBSTITUTE, ", which is all that there are")
    yield with_field("whenUnsatisfiable", "ScheduleAnyway", Cost.RELAX)
    yield with_field("maxSkew", constraint["maxSkew"] + 1, Cost.DROP)
