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
_NONE, _STAND_INS = 0, [1, 2]
_RESERVED = ("", "none"), ("", "first stand-in"), ("", "second stand-in")
_STATUS = np.dtype(
    [("allowed", np.float64), ("current", np.bool_), ("spares_unready", np.bool_),
     ("has_selector", np.bool_)]
)  # fmt: skip


@dataclass(slots=True, eq=False)
class _Account:
    budget: Budget
    number: int
    #: Berth's own evictions that the status does not reflect yet: name and time, by UID.
    charges: dict[str, tuple[str, float]] = field(default_factory=dict)


class Coverage(NamedTuple):
    """`slots` and `budgets` pair each pod with each budget that covers it."""

    slots: Indexes
    budgets: Indexes
    #: By budget.
    allowed: Vector


class BudgetTable:
    """Each pod has room for a few budgets, so memory does not grow with pods times budgets."""

    def __init__(self, pods: PodTable) -> None:
        self._pods = pods
        self._accounts: dict[tuple[str, str], _Account] = {}
        self._charged: dict[_Account, None] = {}
        self._index: SelectorIndex[_Account] = SelectorIndex()
        self._numbers: Numbering[tuple[str, str]] = Numbering()
        for key in _RESERVED:
            self._numbers.acquire(key)
        #: By number.
        self._status = np.zeros(len(_RESERVED), _STATUS)
        self._status["has_selector"] = True
        #: A row a slot, with the numbers of its budgets, less those that count it as disrupted.
        self._covering = np.zeros((0, limits.BUDGETS), np.int32)
        #: By slot, the pods with stand-ins whose namespace has lost a budget since.
        self._to_review: Mask = np.zeros(0, np.bool_)

    def set(self, key: tuple[str, str], budget: Budget | None) -> Budget | None:
        """Return what stood there before."""
        self._make_room()
        account = self._accounts.get(key)
        old = account.budget if account else None
        same_pods = (
            old and budget and (old.selector, old.disrupted) == (budget.selector, budget.disrupted)
        )
        if account and not same_pods:
            self._uncover(account)
        if budget is None:
            if account:
                del self._accounts[key]
                self._charged.pop(account, None)
                self._numbers.release(account.number)
            return old
        if account is None:
            account = self._accounts[key] = _Account(budget, self._numbers.acquire(key))
        self._take_status(account, budget)
        if not same_pods:
            self._cover(account)
        return old

    def _take_status(self, account: _Account, budget: Budget) -> None:
        account.budget = budget
        if account.number == len(self._status):
            self._status = np.append(self._status, np.zeros(account.number, _STATUS))
        has_selector = bool(budget.selector.requirements)
        status = budget.allowed, budget.current, budget.spares_unready, has_selector
        self._status[account.number] = status
        for uid, (name, _) in list(account.charges.items()):
            pod = self._pods.get(uid)
            if not pod or pod.terminating or name in budget.disrupted:
                del account.charges[uid]

    def _cover(self, account: _Account) -> None:
        budget, covering = account.budget, self._covering
        namespace = frozenset([budget.namespace])
        self._index.add(account, budget.selector, namespace)
        slots = self._pods.find(PodQuery(budget.selector, namespace))
        slots = slots[covering[slots, 0] != _STAND_INS[0]]
        if budget.disrupted:
            names = (self._pods.at(slot).name for slot in slots.tolist())
            slots = slots[~np.fromiter(map(budget.disrupted.__contains__, names), np.bool_)]
        places = covering[slots].argmin(axis=1)
        full = covering[slots, places] != _NONE
        covering[slots, places] = account.number
        self._give_stand_ins(slots[full])

    def _uncover(self, account: _Account) -> None:
        self._index.remove(account)
        namespace = frozenset([account.budget.namespace])
        slots = self._pods.find(PodQuery(account.budget.selector, namespace))
        rows = self._covering[slots]
        self._covering[slots] = np.where(rows == account.number, _NONE, rows)
        # One that it did not select may have had stand-ins for the cost of the search alone.
        if (crowded := self._covering[:, 0] == _STAND_INS[0]).any():
            nearby = self._pods.find(PodQuery(EVERYTHING, namespace))
            self._to_review[nearby] |= crowded[nearby]

    def _give_stand_ins(self, slots: Indexes | int) -> None:
        self._covering[slots] = _NONE
        self._covering[slots, : len(_STAND_INS)] = _STAND_INS

    def _make_room(self) -> None:
        if (more := len(self._pods.columns.rows) - len(self._covering)) > 0:
            self._covering = np.pad(self._covering, ((0, more), (0, 0)))
            self._to_review = padded(self._to_review, len(self._covering))

    def _accounts_of(self, pod: Pod) -> Sequence[_Account] | None:
        """None where the budgets are past a limit."""
        if self._index.cost(pod.namespace, pod.labels) > limits.SEARCH_AT_HOME:
            return None
        accounts = self._index.matching(pod.namespace, pod.labels)
        return accounts if len(accounts) <= limits.BUDGETS else None

    def add_pod(self, pod: Pod, slot: int) -> None:
        if not self._accounts:
            return
        if slot >= len(self._covering):
            self._make_room()
        if (accounts := self._accounts_of(pod)) is None:
            self._give_stand_ins(slot)
            return
        for place, account in enumerate(accounts):
            if pod.name not in account.budget.disrupted:
                self._covering[slot, place] = account.number

    def remove_pod(self, slot: int) -> None:
        if slot < len(self._covering):
            self._covering[slot] = _NONE
            self._to_review[slot] = False

    def charge(self, victim: Pod, now: float) -> None:
        for account in self._accounts_of(victim) or ():
            if victim.ready or not account.budget.spares_unready:
                account.charges[victim.uid] = victim.name, now
                self._charged[account] = None

    def refund(self, victim: Pod) -> None:
        for account in self._accounts_of(victim) or ():
            account.charges.pop(victim.uid, None)

    def violated_by(self, victims: Iterable[Pod], now: float) -> dict[str, tuple[str, ...]]:
        """Return the names of the budgets that each eviction would violate, by the victim's UID.

        The victims use up what a budget allows in the order given, and one that violates none is
        left out. As in the Eviction API, a pod that is Pending or going already needs no budget,
        and an empty selector covers its whole namespace. Ask before the victims are charged.
        """
        violated: dict[str, tuple[str, ...]] = {}
        spent: Counter[_Account] = Counter()
        for victim in victims if self._accounts else ():
            if victim.preempted or victim.terminating or victim.starting:
                continue
            names = []
            for account in self._accounts_of(victim) or ():
                budget = account.budget
                if victim.name in budget.disrupted or (budget.spares_unready and not victim.ready):
                    continue
                if account not in spent:
                    times = (time for _, time in account.charges.values())
                    spent[account] = sum(time > now - CHARGE_SECONDS for time in times)
                spent[account] += 1
                if spent[account] > budget.allowed:
                    names.append(budget.name)
            if names:
                violated[victim.uid] = tuple(sorted(names))
        return violated

    def coverage(self, now: float, *, strict: bool) -> Coverage:
        """`strict` reads budgets as the Eviction API does, and not as kube-scheduler does."""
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
        for account in list(self._charged):
            charges = account.charges.items()
            account.charges = {uid: c for uid, c in charges if c[1] > now - CHARGE_SECONDS}
            allowed[account.number] -= len(account.charges)
            if not account.charges:
                del self._charged[account]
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
