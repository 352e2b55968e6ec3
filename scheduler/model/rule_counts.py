"""How many terms, expressions and values some rules have, counted before they are built."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from scheduler.model import limits, wire


class RuleCounts(NamedTuple):
    """The number of terms, expressions and values in some affinity rules and selectors."""

    terms: int = 0
    expressions: int = 0
    values: int = 0

    @property
    def refusal(self) -> str:
        """A sentence that names the first limit exceeded, or "" if none is."""
        return (
            limits.TERMS.refusal(self.terms)
            or limits.EXPRESSIONS.refusal(self.expressions)
            or limits.VALUES.refusal(self.values)
        )

    @classmethod
    def of_pod(cls, spec: wire.PodSpec) -> Self:
        """Count `nodeSelector`, all three affinities and the spread constraints together."""
        nodes, spread = spec.affinity.node_affinity, spec.topology_spread_constraints
        node_terms = [each.preference for each in nodes.preferred]
        node_terms += (nodes.required and nodes.required.node_selector_terms) or ()
        pod_terms: list[wire.PodAffinityTerm] = []
        for side in (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity):
            pod_terms += side.required
            pod_terms += [each.pod_affinity_term for each in side.preferred]
        terms = len(node_terms) + len(pod_terms) + len(spread)
        labels = len(spec.node_selector)
        if not terms or terms > limits.TERMS.most:
            return cls(terms, labels)
        parts = (
            cls(len(node_terms) + len(spread), labels),
            cls(0, sum(len(each.match_label_keys) for each in spread)),
            cls.of_terms(pod_terms),
            cls.of_selectors([each.label_selector for each in spread]),
            cls._of_expressions([e for t in node_terms for e in t.match_expressions]),
            cls._of_expressions([e for t in node_terms for e in t.match_fields]),
        )
        return cls(*map(sum, zip(*parts, strict=True)))

    @classmethod
    def of_terms(cls, terms: Sequence[wire.PodAffinityTerm]) -> Self:
        """Count terms of pod affinity or anti-affinity. Their namespaces count as values."""
        _, expressions, values = cls.of_selectors(
            [each for term in terms for each in (term.label_selector, term.namespace_selector)]
        )
        return cls(len(terms), expressions, values + sum([len(t.namespaces) for t in terms]))

    @classmethod
    def of_selectors(cls, selectors: Iterable[wire.LabelSelector | None]) -> Self:
        """Count label selectors. Each of their `matchLabels` is an expression."""
        given = list(filter(None, selectors))
        _, expressions, values = cls._of_expressions(
            [expression for selector in given for expression in selector.match_expressions]
        )
        return cls(0, expressions + sum([len(each.match_labels) for each in given]), values)

    @classmethod
    def _of_expressions(cls, expressions: Sequence[wire.Expression]) -> Self:
        return cls(0, len(expressions), sum([len(each.values) for each in expressions]))
