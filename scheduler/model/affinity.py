"""A pod's rules about where it goes: node affinity, pod affinity and topology spread."""

from typing import Self

from scheduler.model import wire
from scheduler.model.record import Labels, Rule
from scheduler.model.selectors import NOTHING, NodeTerm, Selector


class NodeAffinity(Rule, frozen=True):
    #: A node must match one of these. None where nothing is required.
    required: tuple[NodeTerm, ...] | None = None
    preferred: tuple[tuple[int, NodeTerm], ...] = ()

    @classmethod
    def of(cls, affinity: wire.NodeAffinity) -> Self:
        required = None
        if affinity.required is not None:
            required = tuple(map(NodeTerm.of, affinity.required.node_selector_terms or ()))
        return cls(
            required=required,
            preferred=tuple((p.weight, NodeTerm.of(p.preference)) for p in affinity.preferred),
        )


class AffinityTerm(Rule, frozen=True):
    """Some pods, and the node label whose value says what "next to them" means."""

    topology_key: str
    selector: Selector
    namespaces: frozenset[str]
    namespace_selector: Selector = NOTHING

    @classmethod
    def of(cls, term: wire.PodAffinityTerm, own_namespace: str) -> Self:
        names_any = term.namespaces or term.namespace_selector is not None
        return cls(
            topology_key=term.topology_key,
            selector=Selector.of(term.label_selector),
            namespaces=frozenset(term.namespaces if names_any else [own_namespace]),
            namespace_selector=Selector.of(term.namespace_selector),
        )

    def covers(self, namespace: str, namespace_labels: Labels) -> bool:
        return namespace in self.namespaces or self.namespace_selector.matches(namespace_labels)


class PodAffinity(Rule, frozen=True):
    """`podAffinity` and `podAntiAffinity` together."""

    required: tuple[AffinityTerm, ...] = ()
    forbidden: tuple[AffinityTerm, ...] = ()
    #: Weights are negative for anti-affinity.
    preferred: tuple[tuple[int, AffinityTerm], ...] = ()

    @classmethod
    def of(cls, affinity: wire.Affinity, namespace: str) -> Self:
        near, apart = affinity.pod_affinity, affinity.pod_anti_affinity
        return cls(
            required=tuple(AffinityTerm.of(term, namespace) for term in near.required),
            forbidden=tuple(AffinityTerm.of(term, namespace) for term in apart.required),
            preferred=tuple(
                (sign * p.weight, AffinityTerm.of(p.pod_affinity_term, namespace))
                for sign, side in ((1, near), (-1, apart))
                for p in side.preferred
            ),
        )


class SpreadConstraint(Rule, frozen=True):
    topology_key: str
    max_skew: int
    #: `DoNotSchedule`, as against `ScheduleAnyway`.
    hard: bool
    selector: Selector = NOTHING
    min_domains: int = 1
    honor_node_affinity: bool = True
    honor_taints: bool = False

    @classmethod
    def of(cls, constraint: wire.TopologySpreadConstraint, pod_labels: Labels) -> Self:
        own = {key: pod_labels[key] for key in constraint.match_label_keys if key in pod_labels}
        return cls(
            topology_key=constraint.topology_key,
            max_skew=constraint.max_skew,
            hard=constraint.when_unsatisfiable == "DoNotSchedule",
            selector=Selector.of(constraint.label_selector) & Selector.of_labels(own),
            min_domains=constraint.min_domains or 1,
            honor_node_affinity=constraint.node_affinity_policy != "Ignore",
            honor_taints=constraint.node_taints_policy == "Honor",
        )
