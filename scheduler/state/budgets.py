"""Which pods each PodDisruptionBudget covers, and how many of them it can still spare."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from scheduler.model import limits
from scheduler.model.budgets import Budget
from scheduler.model.pod import Pod
from scheduler.model.selectors import EVERYTHING
from scheduler.state.label_index import PodQuery
from scheduler.state.numbering import Numbering
from scheduler.state.pods import PodTable
from scheduler.state.selector_index import SelectorIndex
from scheduler.state.vectors import Indexes, Mask, Vector, padded

#: A status that never reflects an eviction, as of a pod that was not ready, is believed again
#: after this long. The disruption controller gives its own `disruptedPods` the same time.
CHARGE_SECONDS = 120.0

# Budgets are numbered. The first three numbers are no budget at all, and two that allow nothing,
# which stand in for the budgets of a pod that has too many.
_NONE, _PLACEHOLDERS = 0, [1, 2]
_RESERVED = ("", "none"), ("", "first placeholder"), ("", "second placeholder")
_STATUS = np.dtype(
    [("allowed", np.float64), ("current", np.bool_), ("spares_unready", np.bool_),
     ("has_selector", np.bool_)]
)  # fmt: skip


@dataclass(slots=True, eq=False)
class _BudgetState:
    """A PodDisruptionBudget, with its number and Berth's evictions that count against it."""

    budget: Budget
    number: int
    #: Berth's own evictions that the status does not reflect yet: name and time, by UID.
    charges: dict[str, tuple[str, float]] = field(default_factory=dict)


class Coverage(NamedTuple):
    """Which budgets cover which pods, as pairs in `slots` and `budgets`, and what each allows."""

    slots: Indexes
    budgets: Indexes
    #: How many more disruptions each budget allows, by its number.
    allowed: Vector


class BudgetTable:
    """The PodDisruptionBudgets. A pod has room for a few, so memory is not pods times budgets."""

    def __init__(self, pods: PodTable) -> None:
        self._pods = pods
        self._states: dict[tuple[str, str], _BudgetState] = {}
        self._charged: dict[_BudgetState, None] = {}
        self._index: SelectorIndex[_BudgetState] = SelectorIndex()
        self._numbers: Numbering[tuple[str, str]] = Numbering()
        for key in _RESERVED:
            self._numbers.acquire(key)
        #: Each budget's status, by its number.
        self._status = np.zeros(len(_RESERVED), _STATUS)
        self._status["has_selector"] = True
        #: A row a slot, with the numbers of its budgets, less those that count it as disrupted.
        self._covering = np.zeros((0, limits.BUDGETS), np.int32)
        #: A mask over slots of the pods with placeholders whose namespace has lost a budget since.
        self._to_review: Mask = np.zeros(0, np.bool_)

    def set(self, key: tuple[str, str], budget: Budget | None) -> Budget | None:
        """Add, replace or delete a budget, and return the previous one."""
        self._grow()
        state = self._states.get(key)
        old = state.budget if state else None
        same_pods = (
            old and budget and (old.selector, old.disrupted) == (budget.selector, budget.disrupted)
        )
        if state and not same_pods:
            self._uncover(state)
        if budget is None:
            if state:
                del self._states[key]
                self._charged.pop(state, None)
                self._numbers.release(state.number)
            return old
        if state is None:
            state = self._states[key] = _BudgetState(budget, self._numbers.acquire(key))
        self._take_status(state, budget)
        if not same_pods:
            self._cover(state)
        return old

    def _take_status(self, state: _BudgetState, budget: Budget) -> None:
        state.budget = budget
        if state.number == len(self._status):
            self._status = np.append(self._status, np.zeros(state.number, _STATUS))
        has_selector = bool(budget.selector.requirements)
        status = budget.allowed, budget.current, budget.spares_unready, has_selector
        self._status[state.number] = status
        for uid, (name, _) in list(state.charges.items()):
            pod = self._pods.get(uid)
            if not pod or pod.terminating or name in budget.disrupted:
                del state.charges[uid]

    def _cover(self, state: _BudgetState) -> None:
        budget, covering = state.budget, self._covering
        namespace = frozenset([budget.namespace])
        self._index.add(state, budget.selector, namespace)
        slots = self._pods.find(PodQuery(budget.selector, namespace))
        slots = slots[covering[slots, 0] != _PLACEHOLDERS[0]]
        if budget.disrupted:
            names = (self._pods.at(slot).name for slot in slots.tolist())
            slots = slots[~np.fromiter(map(budget.disrupted.__contains__, names), np.bool_)]
        places = covering[slots].argmin(axis=1)
        full = covering[slots, places] != _NONE
        covering[slots, places] = state.number
        self._give_placeholders(slots[full])

    def _uncover(self, state: _BudgetState) -> None:
        self._index.remove(state)
        namespace = frozenset([state.budget.namespace])
        slots = self._pods.find(PodQuery(state.budget.selector, namespace))
        rows = self._covering[slots]
        self._covering[slots] = np.where(rows == state.number, _NONE, rows)
        # One that it did not select may have had placeholders for the cost of the search alone.
        if (crowded := self._covering[:, 0] == _PLACEHOLDERS[0]).any():
            nearby = self._pods.find(PodQuery(EVERYTHING, namespace))
            self._to_review[nearby] |= crowded[nearby]

    def _give_placeholders(self, slots: Indexes | int) -> None:
        self._covering[slots] = _NONE
        self._covering[slots, : len(_PLACEHOLDERS)] = _PLACEHOLDERS

    def _grow(self) -> None:
        if (more := len(self._pods.columns.rows) - len(self._covering)) > 0:
            self._covering = np.pad(self._covering, ((0, more), (0, 0)))
            self._to_review = padded(self._to_review, len(self._covering))

    def _states_of(self, pod: Pod) -> Sequence[_BudgetState] | None:
        """Return the budgets that cover a pod, or None if they are past a limit."""
        if self._index.cost(pod.namespace, pod.labels) > limits.SEARCH_AT_HOME:
            return None
        states = self._index.matching(pod.namespace, pod.labels)
        return states if len(states) <= limits.BUDGETS else None

    def add_pod(self, pod: Pod, slot: int) -> None:
        """Record which budgets cover a newly placed pod."""
        if not self._states:
            return
        if slot >= len(self._covering):
            self._grow()
        if (states := self._states_of(pod)) is None:
            self._give_placeholders(slot)
            return
        for place, state in enumerate(states):
            if pod.name not in state.budget.disrupted:
                self._covering[slot, place] = state.number

    def remove_pod(self, slot: int) -> None:
        """Forget which budgets covered the pod in a slot."""
        if slot < len(self._covering):
            self._covering[slot] = _NONE
            self._to_review[slot] = False

    def charge(self, victim: Pod, now: float) -> None:
        """Count an eviction against the victim's budgets until their status reflects it."""
        for state in self._states_of(victim) or ():
            if victim.ready or not state.budget.spares_unready:
                state.charges[victim.uid] = victim.name, now
                self._charged[state] = None

    def refund(self, victim: Pod) -> None:
        """Undo `charge`."""
        for state in self._states_of(victim) or ():
            state.charges.pop(victim.uid, None)

    def violated_by(self, victims: Iterable[Pod], now: float) -> dict[str, tuple[str, ...]]:
        """Return the names of the budgets that each eviction would violate, by the victim's UID.

        The victims use up what a budget allows in the order given, and one that violates none is
        left out. As in the Eviction API, a pod that is Pending or going already needs no budget,
        and an empty selector covers its whole namespace. Ask before the victims are charged.
        """
        violated: dict[str, tuple[str, ...]] = {}
        spent: Counter[_BudgetState] = Counter()
        for victim in victims if self._states else ():
            if victim.preempted or victim.terminating or victim.starting:
                continue
            names = []
            for state in self._states_of(victim) or ():
                budget = state.budget
                if victim.name in budget.disrupted or (budget.spares_unready and not victim.ready):
                    continue
                if state not in spent:
                    times = (time for _, time in state.charges.values())
                    spent[state] = sum(time > now - CHARGE_SECONDS for time in times)
                spent[state] += 1
                if spent[state] > budget.allowed:
                    names.append(budget.name)
            if names:
                violated[victim.uid] = tuple(sorted(names))
        return violated

    def coverage(self, now: float, *, strict: bool) -> Coverage:
        """Return the coverage as kube-scheduler reads it, or if `strict` as the Eviction API."""
        self._review()
        columns, status = self._pods.columns, self._status
        (places,) = (self._covering.ravel() != _NONE).nonzero()
        slots, budgets = places // limits.BUDGETS, self._covering.take(places).astype(np.intp)
        allowed = status["allowed"] * (status["current"] | (not strict))
        if strict:
            # The Eviction API refuses a pod with two budgets before it asks whether it is ready.
            sole = np.bincount(slots)[slots] == 1
            spared = sole & status["spares_unready"][budgets] & ~columns.ready[slots]
            counted = columns.disruptable[slots] & ~spared
        else:
            counted = status["has_selector"][budgets] & columns.labelled[slots]
        for state in list(self._charged):
            charges = state.charges.items()
            state.charges = {uid: c for uid, c in charges if c[1] > now - CHARGE_SECONDS}
            allowed[state.number] -= len(state.charges)
            if not state.charges:
                del self._charged[state]
        return Coverage(slots[counted], budgets[counted], allowed)

    def _review(self) -> None:
        """Find the budgets of pods that may no longer have too many, as far as a search allows."""
        left = limits.SEARCH_AT_HOME
        for slot in np.flatnonzero(self._to_review).tolist():
            pod = self._pods.at(slot)
            self.remove_pod(slot)
            self.add_pod(pod, slot)
            cost = self._index.cost(pod.namespace, pod.labels)
            left -= 1 + min(cost, limits.SEARCH_AT_HOME)
            if left <= 0:
                break
