"""A pod's rules about where it goes: node affinity, pod affinity and topology spread."""

from collections.abc import Sequence
from typing import Self

from scheduler.model import wire
from scheduler.model.record import HashedRecord, Labels
from scheduler.model.rule_counts import RuleCounts
from scheduler.model.selectors import NOTHING, NodeTerm, Selector


class NodeAffinity(HashedRecord, frozen=True):
    """A pod's required and preferred node affinity."""

    #: A node must match one of these. None where nothing is required.
    required: tuple[NodeTerm, ...] | None = None
    preferred: tuple[tuple[int, NodeTerm], ...] = ()

    @classmethod
    def of(cls, affinity: wire.NodeAffinity) -> Self:
        """Build it from a pod's `nodeAffinity`."""
        required = None
        if affinity.required is not None:
            required = tuple(map(NodeTerm.of, affinity.required.node_selector_terms or ()))
        return cls(
            required=required,
            preferred=tuple((p.weight, NodeTerm.of(p.preference)) for p in affinity.preferred),
        )


class AffinityTerm(HashedRecord, frozen=True):
    """A term of pod affinity or anti-affinity: the pods that it selects, and a topology key."""

    topology_key: str
    selector: Selector
    namespaces: frozenset[str]
    namespace_selector: Selector = NOTHING

    @classmethod
    def of(cls, term: wire.PodAffinityTerm, own_namespace: str) -> Self:
        """Build it from a term of a pod in `own_namespace`."""
        names_any = term.namespaces or term.namespace_selector is not None
        return cls(
            topology_key=term.topology_key,
            selector=Selector.of(term.label_selector),
            namespaces=frozenset(term.namespaces if names_any else [own_namespace]),
            namespace_selector=Selector.of(term.namespace_selector),
        )

    @property
    def listed(self) -> frozenset[str] | None:
        """The namespaces that it covers, or None if that depends on their labels."""
        return self.namespaces if self.namespace_selector == NOTHING else None

    def covers(self, namespace: str, namespace_labels: Labels) -> bool:
        """Return whether the term applies to pods in this namespace."""
        return namespace in self.namespaces or self.namespace_selector.matches(namespace_labels)


class AntiAffinityOutline(HashedRecord, frozen=True):
    """A summary that stands in for required anti-affinity with more rules than a limit allows.

    It forbids every pod that the terms do, and perhaps more, at a cost that does not grow with
    their number.
    """

    topology_keys: frozenset[str]
    #: Each term demands one of these labels. A value of None is any. None if one demands none.
    demanded: frozenset[tuple[str, str | None]] | None
    #: None is every namespace.
    namespaces: frozenset[str] | None

    @classmethod
    def of(cls, terms: Sequence[wire.PodAffinityTerm], own_namespace: str) -> Self:
        """Summarise the terms of a pod in `own_namespace`."""
        demands = [_demanded(term.label_selector) for term in terms if term.label_selector]
        anywhere = any(term.namespace_selector is not None for term in terms)
        listed = [name for term in terms for name in term.namespaces or [own_namespace]]
        return cls(
            topology_keys=frozenset([term.topology_key for term in terms]),
            demanded=frozenset().union(*demands) if all(demands) else None,
            namespaces=None if anywhere else frozenset(listed),
        )

    def may_forbid(self, namespace: str, labels: Labels) -> bool:
        """Return whether one of the terms might select a pod with this namespace and labels."""
        if self.namespaces is not None and namespace not in self.namespaces:
            return False
        return self.demanded is None or not (
            self.demanded.isdisjoint(labels.items())
            and self.demanded.isdisjoint(dict.fromkeys(labels).items())
        )


def _demanded(selector: wire.LabelSelector) -> Sequence[tuple[str, str | None]]:
    """Return labels of which a pod must have one to match, or none if it needs none."""
    if selector.match_labels:
        return [min(selector.match_labels.items())]
    for operator in ("In", "Exists"):
        for each in selector.match_expressions:
            if each.operator == operator:
                return [(each.key, value) for value in each.values] or [(each.key, None)]
    return ()


class PodAffinity(HashedRecord, frozen=True):
    """A pod's `podAffinity` and `podAntiAffinity` together."""

    required: tuple[AffinityTerm, ...] = ()
    forbidden: tuple[AffinityTerm, ...] = ()
    #: Weights are negative for anti-affinity.
    preferred: tuple[tuple[int, AffinityTerm], ...] = ()
    #: In place of `forbidden`, where that is past a limit.
    outline: AntiAffinityOutline | None = None
    #: The namespace of the pod, if it has any terms.
    owner: str = ""

    @classmethod
    def of(cls, affinity: wire.Affinity, namespace: str) -> Self:
        """Build it from the `affinity` of a pod in `namespace`."""
        near, apart = affinity.pod_affinity, affinity.pod_anti_affinity
        if not (near.required or near.preferred or apart.required or apart.preferred):
            return cls()
        return cls(
            owner=namespace,
            required=tuple(AffinityTerm.of(term, namespace) for term in near.required),
            forbidden=tuple(AffinityTerm.of(term, namespace) for term in apart.required),
            preferred=tuple(
                (sign * p.weight, AffinityTerm.of(p.pod_affinity_term, namespace))
                for sign, side in ((1, near), (-1, apart))
                for p in side.preferred
            ),
        )

    @classmethod
    def past_a_limit(cls, affinity: wire.Affinity, namespace: str) -> Self:
        """Build it for a pod with too many rules, from only the rule that affects other pods."""
        terms = affinity.pod_anti_affinity.required
        if RuleCounts.of_terms(terms).refusal:
            return cls(outline=AntiAffinityOutline.of(terms, namespace), owner=namespace)
        return cls.of(wire.Affinity(pod_anti_affinity=wire.PodAffinity(terms)), namespace)


class SpreadConstraint(HashedRecord, frozen=True):
    """A topology spread constraint, with `matchLabelKeys` merged into its selector."""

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
        """Build it from a constraint of the pod with these labels."""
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
