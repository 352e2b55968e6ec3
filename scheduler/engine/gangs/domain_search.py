"""The choice of a domain for each of a gang's rules, by the room that the domains have.

The choices are proposals, best first. Each is then tried with the real filters.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from scheduler.engine.gangs.domain_room import Room
from scheduler.engine.gangs.roles import Role
from scheduler.engine.preemption.victims import position_in_run
from scheduler.framework.domain_rules import DomainRule
from scheduler.model.groups import GroupKey
from scheduler.state.cluster import Cluster
from scheduler.state.column import MISSING, Column
from scheduler.state.vectors import Indexes, Mask, Vector

#: Rules, each with the places in the gang's list of the roles that it covers.
Scopes = Mapping[DomainRule, Sequence[int]]
#: For each rule, the value that its label is to have.
Domains = Mapping[DomainRule, str]

#: Arbitrary: how often a search may weigh a role against all domains, past its first choice.
_MOST_STEPS = 600
#: Arbitrary: the most roles whose competition for the same nodes is worked out.
_COMPETING = 8
_FULL = 1 + 1e-9


class Leanings(NamedTuple):
    """What decides among the domains that hold the same number of members."""

    #: Whether to take the roomiest, for members that are yet to come. Otherwise it is the fullest.
    roomy: bool
    #: The domains in which the gang has had room until now.
    held: Domains
    #: The nodes on which a reservation has waited in vain.
    expired: Collection[str]
    #: For some rules, how well each domain suits the members to come. 1 is enough.
    suitability: Mapping[DomainRule, Vector]


class _Choice(NamedTuple):
    """One rule's domain, and the share of that which its members would fill."""

    rule: DomainRule
    domain: int
    load: float


class DomainSearch:
    """A depth-first search over the rules, the widest first. The cluster must not change in it."""

    def __init__(
        self,
        cluster: Cluster,
        key: GroupKey,
        roles: Sequence[Role],
        scopes: Scopes,
        room: Room,
        leanings: Leanings,
    ) -> None:
        self._cluster, self._key, self._room, self._leanings = cluster, key, room, leanings
        self._counts, self._scopes = [len(role.members) for role in roles], scopes
        self._expired = cluster.nodes.named(leanings.expired)
        self._rules = sorted(scopes, key=self._width_and_size)
        self._steps_left = _MOST_STEPS + 2 * sum(map(len, scopes.values()))

    def best(self, needed: int, most: int) -> list[Domains]:
        """Return up to `most` choices that hold `needed` members. A rule may get no domain."""
        fits = [min(n, each.sum()) for n, each in zip(self._counts, self._room.most, strict=True)]
        found = self._from([], self._room.most, fits, needed) if sum(fits) >= needed else iter(())
        return [
            {rule: self._column(rule).value_of(domain) for rule, domain, _ in choices if domain}
            for choices in islice(found, most)
        ]

    def _from(
        self, chosen: list[_Choice], most: list[Vector], fits: list[float], needed: int
    ) -> Iterator[list[_Choice]]:
        """Yield the ways to complete `chosen`, under which each role has `most` and `fits`."""
        if len(chosen) == len(self._rules):
            yield chosen
            return
        rule = self._rules[len(chosen)]
        covered, column = self._scopes[rule], self._column(rule)
        self._steps_left -= len(covered)
        totals = {index: column.totals(most[index]) for index in covered}
        held = self._held(column, most, totals)
        held[closed := self._closed(rule, chosen)] = 0
        load = sum(self._counts[index] / np.maximum(totals[index], 1) for index in covered)
        assert isinstance(load, np.ndarray)
        lacking = needed - sum(fits) + sum(fits[index] for index in covered)
        domains = np.flatnonzero(held >= max(lacking, 1))
        in_order = self._ranked(rule, domains, held, load, most, chosen).tolist()
        if not in_order and lacking <= 0:
            # With no domain, the rule's members could take one that is closed to them.
            left_open = np.delete(np.arange(column.width), closed).tolist()
            in_order = left_open[:1] if self._is_narrowed(rule) and left_open else [MISSING]
        for domain in in_order:
            inside = column.domains == domain if domain else np.zeros_like(column.filled)
            narrowed, left = list(most), list(fits)
            for index in covered:
                narrowed[index] = most[index] * inside
                left[index] = min(self._counts[index], totals[index][domain]) if domain else 0
            choice = _Choice(rule, domain, float(load[domain]))
            yield from self._from([*chosen, choice], narrowed, left, needed)
            if self._steps_left < 0:
                return

    def _held(self, column: Column[str], most: list[Vector], totals: dict[int, Vector]) -> Vector:
        """Return at most how many members of the roles in `totals` each domain holds."""
        each = {index: np.minimum(total, self._counts[index]) for index, total in totals.items()}
        held: Vector = np.sum(list(each.values()), axis=0)
        needs, lost = self._room.needs, np.zeros(column.width)
        if needs and 1 < len(totals) <= _COMPETING:
            # Roles that each need at least so much of one resource share what there is of it.
            for name, amount in {pair for index in totals for pair in needs[index].items()}:
                if len(rivals := [i for i in totals if needs[i].get(name, 0) >= amount]) > 1:
                    nodes = np.any([most[index] for index in rivals], axis=0)
                    together = column.totals(self._room.free[name] // amount, nodes)
                    lost = np.maximum(lost, sum(each[index] for index in rivals) - together)
        return held - lost

    def _closed(self, rule: DomainRule, chosen: Sequence[_Choice]) -> Indexes:
        """Return the domains that a rule cannot have, whatever room they have."""
        if (home := rule.peers_domain(self._cluster, self._key)) != MISSING:
            return np.delete(np.arange(self._column(rule).width), home)
        rivals = (each for each in chosen if rule.exclusive and each.rule.exclusive)
        small = (
            np.flatnonzero(self._leanings.suitability[rule] < 1) if self._is_narrowed(rule) else ()
        )
        taken = (each.domain for each in rivals if each.rule.label == rule.label)
        return np.array([MISSING, *taken, *small])

    def _is_narrowed(self, rule: DomainRule) -> bool:
        """Return whether a rule must have one of the domains that suit the members to come."""
        suitability = self._leanings.suitability.get(rule)
        return rule.binds_all and suitability is not None and suitability.max() >= 1

    def _ranked(
        self,
        rule: DomainRule,
        domains: Indexes,
        held: Vector,
        load: Vector,
        most: list[Vector],
        chosen: Sequence[_Choice],
    ) -> Indexes:
        """Return the domains, best first. The fullest leaves the roomy ones for larger gangs."""
        column, covered, leanings = self._column(rule), self._scopes[rule], self._leanings
        taken = np.zeros(column.width)
        for other, domain, share in chosen:
            if other.label == rule.label and set(covered).isdisjoint(self._scopes[other]):
                taken[domain] += share
        filled = taken + load
        keys: list[Vector | Mask] = [-held, (taken > 0) & (filled > _FULL)]
        if rule in leanings.suitability:
            keys.append(-leanings.suitability[rule])
        if self._room.at_present:
            usable = np.any([most[index] for index in covered], axis=0)
            keys.append(column.totals(self._expired & usable))
            keys.append(-np.sum([self._nearness(column, i, most[i]) for i in covered], axis=0))
        keys.append(np.arange(column.width) != column.domain_of(leanings.held.get(rule, "")))
        # A load over 1 is too much if the roles use the same nodes, so those come last.
        keys += [filled] if leanings.roomy else [filled > _FULL, np.abs(1 - filled)]
        return domains[np.lexsort([key[domains] for key in reversed(keys)])]

    def _nearness(self, column: Column[str], index: int, most: Vector) -> Vector:
        """Return for each domain how many of a role it holds already, with the best fractions."""
        present, count = np.minimum(self._room.at_present[index], most), self._counts[index]
        fractions, whole = np.modf(present)
        held = np.minimum(column.totals(whole), count)
        rows = np.flatnonzero(fractions)
        rows = rows[np.lexsort([-fractions[rows], column.domains[rows]])]
        domains = column.domains[rows]
        counted = position_in_run(domains) < (count - held)[domains]
        return np.round(held + np.bincount(domains, fractions[rows] * counted, column.width), 6)

    def _width_and_size(self, rule: DomainRule) -> tuple[int, int]:
        members = sum(self._counts[index] for index in self._scopes[rule])
        return len(self._column(rule).values), -members

    def _column(self, rule: DomainRule) -> Column[str]:
        return self._cluster.nodes.label(rule.label)
