"""Label selectors and node selectors."""

import re
from collections.abc import Iterable
from typing import Self

from scheduler.model import wire
from scheduler.model.record import HashedRecord, Labels

_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?")
_INTEGER = re.compile(r"[+-]?[0-9]{1,63}")
_OPPOSITES = {"NotIn": "In", "DoesNotExist": "Exists"}
# The parts of a selector grow with the square of their number.
_MOST_EXCEPTIONS = 3
_LONGEST_QUOTED = 100


def int64(text: str) -> int | None:
    """Parse a label's value as `Gt` and `Lt` do. Return None if it is no int64."""
    if _INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63:
        return int(text)
    return None


class Requirement(HashedRecord, frozen=True):
    """One expression of a selector: a label key, an operator and values."""

    key: str
    operator: str
    values: frozenset[str] = frozenset()

    @classmethod
    def of(cls, expression: wire.Expression) -> Self:
        """Build it from an entry of `matchExpressions`."""
        return cls(expression.key, expression.operator, frozenset(expression.values))

    def accepts(self, value: str | None) -> bool:
        """Return whether a label with this value passes. None stands for a missing label."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        number = None if value is None else int64(value)
        bound = int64(min(self.values, default=""))
        if number is None or bound is None:
            return False
        return number > bound if self.operator == "Gt" else number < bound


class Selector(HashedRecord, frozen=True):
    """A label selector: requirements that must all hold. With none, it matches everything."""

    requirements: frozenset[Requirement] = frozenset()

    @classmethod
    def of_labels(cls, labels: Labels) -> Self:
        """Return the selector that requires each of these labels."""
        return cls(frozenset(Requirement(k, "In", frozenset([v])) for k, v in labels.items()))

    @classmethod
    def of(cls, selector: wire.LabelSelector | None) -> "Selector":
        """Build it from a LabelSelector. A null one matches nothing."""
        if selector is None:
            return NOTHING
        expressions = frozenset(map(Requirement.of, selector.match_expressions))
        return cls.of_labels(selector.match_labels) & cls(expressions)

    def __and__(self, other: "Selector") -> "Selector":
        return Selector(self.requirements | other.requirements)

    def matches(self, labels: Labels) -> bool:
        """Return whether the labels meet every requirement."""
        for r in self.requirements:  # noqa: SIM110 (a generator would double its time)
            if not r.accepts(labels.get(r.key)):
                return False
        return True

    def in_parts(self) -> tuple["Selector", list["Selector"]]:
        """Split it into a broader selector and exceptions to that, no two of which overlap.

        An index finds nothing by a label that is absent. Each exception requires one to be present.
        """
        excluding = [r for r in self.requirements if r.operator in _OPPOSITES]
        if not 0 < len(excluding) <= _MOST_EXCEPTIONS:
            return self, []
        excluding.sort(key=lambda r: (r.key, sorted(r.values)))
        broad = self.requirements.difference(excluding)
        opposites = [Requirement(r.key, _OPPOSITES[r.operator], r.values) for r in excluding]
        return Selector(broad), [
            Selector(broad.union([opposite], excluding[:index]))
            for index, opposite in enumerate(opposites)
        ]


EVERYTHING = Selector()
# No label has a value in the empty set, so the null selector needs no special case anywhere.
NOTHING = Selector(frozenset([Requirement("", "In")]))

#: Where storage is: on the nodes that match any of these.
Topology = tuple[Selector, ...]
ANYWHERE: Topology = (EVERYTHING,)


def expression_problem(expression: wire.Expression) -> str | None:
    """Say why kube-scheduler cannot parse a node selector's expression, if it cannot."""
    operator, values = expression.operator, expression.values
    if operator in ("In", "NotIn"):
        if not values:
            return f"operator {operator} needs at least one value"
    elif operator in ("Exists", "DoesNotExist"):
        if values:
            return f"operator {operator} takes no values"
    elif operator in ("Gt", "Lt"):
        if len(values) != 1 or int64(values[0]) is None:
            return f"operator {operator} needs exactly one value, an integer"
    else:
        return f"{operator!r} is not an operator"
    for value in values:
        if not _LABEL_VALUE.fullmatch(value):
            return f"{value[:_LONGEST_QUOTED]!r} is not a valid label value"
    return None


def _term_problem(term: wire.NodeSelectorTerm) -> str | None:
    for index, expression in enumerate(term.match_expressions):
        if problem := expression_problem(expression):
            return f"matchExpressions[{index}]: {problem}"
    for index, field in enumerate(term.match_fields):
        if field.key != "metadata.name" or field.operator not in ("In", "NotIn"):
            return f"matchFields[{index}]: only metadata.name with In or NotIn is supported"
        if len(field.values) != 1:
            return f"matchFields[{index}]: needs exactly one value"
    return None


class NodeTerm(HashedRecord, frozen=True):
    """One of a node selector's terms, of which a node must match any."""

    labels: Selector
    #: The only node names allowed, where `matchFields` says `In`.
    only_names: frozenset[str] | None = None
    except_names: frozenset[str] = frozenset()
    #: Why the term cannot be parsed. Like an empty term, it then matches nothing.
    problem: str | None = None

    @classmethod
    def of(cls, term: wire.NodeSelectorTerm) -> Self:
        """Build it from a NodeSelectorTerm."""
        problem = _term_problem(term)
        usable = problem is None and (term.match_expressions or term.match_fields)
        labels = Selector(frozenset(map(Requirement.of, term.match_expressions)))
        only = [frozenset(f.values) for f in term.match_fields if f.operator == "In"]
        return cls(
            labels=labels if usable else NOTHING,
            only_names=frozenset.intersection(*only) if only else None,
            except_names=frozenset(
                name for f in term.match_fields if f.operator == "NotIn" for name in f.values
            ),
            problem=problem,
        )

    def matches(self, name: str, labels: Labels) -> bool:
        """Return whether the node with this name and these labels matches."""
        named = self.only_names is None or name in self.only_names
        return named and name not in self.except_names and self.labels.matches(labels)


def all_of(selectors: Iterable[Selector]) -> Selector:
    """Return the selector that matches what all of these match."""
    return Selector(frozenset(r for selector in selectors for r in selector.requirements))
