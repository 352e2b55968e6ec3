"""Counts, lists, times and expressions, written for people."""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from itertools import islice
from textwrap import TextWrapper

from scheduler.model.selectors import Requirement


def counted(count: float, noun: str) -> str:
    """Return a count with its noun, as in "1 pod" or "2,000 pods"."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def rfc3339(seconds: float) -> str:
    """Return seconds since the epoch as Kubernetes writes a time: in UTC, to the second."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def some_of(names: Collection[str], most: int = 3) -> str:
    """Return the first few names, and how many more there are: "a, b, c and 2 more"."""
    shown = ", ".join(islice(names, most))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def distinct(names: Iterable[str], most: int = 3) -> str:
    """Return `some_of` the names, sorted and with no repeats."""
    return some_of(sorted(set(names)), most)


def violation(budgets: Iterable[str]) -> str:
    """Return a clause to follow an eviction, or "" if it violates no disruption budget."""
    names = distinct(budgets)
    return names and f", which violates PodDisruptionBudget {names}"


def spell_requirement(requirement: Requirement, most: int = 5) -> str:
    """Return a requirement as `kubectl get -l` takes it, with at `most` so many values."""
    key, values = requirement.key, sorted(requirement.values)
    match requirement.operator, values:
        case "In", [value]:
            return f"{key}={value}"
        case "NotIn", [value]:
            return f"{key}!={value}"
        case "Exists", _:
            return key
        case "DoesNotExist", _:
            return f"!{key}"
        case (("Gt" | "Lt") as operator, [value]):
            return f"{key}{'>' if operator == 'Gt' else '<'}{value}"
    return f"{key} {requirement.operator.lower()} ({some_of(values, most)})"


def wrapped(text: str, first: str = "", others: str = "", most: int | None = None) -> list[str]:
    """Return at `most` so many lines of 100 columns, with these indents. Names stay whole."""
    wrapper = TextWrapper(100, first, others, break_long_words=False, break_on_hyphens=False)
    wrapper.max_lines = most
    return wrapper.wrap(text)
