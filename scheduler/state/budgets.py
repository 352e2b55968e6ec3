"""Which pods each PodDisruptionBudget covers, and how many of them it can still spare."""

from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import numpy as np

from scheduler.model.budgets import Budget
from scheduler.model.pod import Pod
from scheduler.state.label_index import PodQuery
from scheduler.state.pods import PodTable
from scheduler.state.selector_index import SelectorIndex
from scheduler.state.vectors import Indexes, Vector

#: A status that never reflects an eviction, as of a pod that was not ready, is believed again
#: after this long. The disruption controller gives its own `disruptedPods` the same time.
CHARGE_SECONDS = 120.0


@dataclass(slots=True, eq=False)
class _Account:
    budget: Budget
    #: The slots of its pods, less those that its status already counts as disrupted.
    members: set[int] = field(default_factory=set)
    #: Berth's own evictions that the status does not reflect yet: name and time, by UID.
    charges: dict[str, tuple[str, float]] = field(default_factory=dict)


class Coverage(NamedTuple):
    """`slots` and `budgets` pair each pod with each budget that covers it."""

    slots: Indexes
    budgets: Indexes
    #: By budget.
    allowed: Vector


class BudgetTable:
    def __init__(self, pods: PodTable) -> None:
        self._pods = pods
        self._accounts: dict[tuple[str, str], _Account] = {}
        self._index: SelectorIndex[_Account] = SelectorIndex()

    def set(self, key: tuple[str, str], budget: Budget | None) -> Budget | None:
        """Return what stood there before."""
        old = self._accounts.pop(key, None)
        if old:
            self._index.remove(old)
        if budget:
            account = self._accounts[key] = _Account(budget)
            namespace = frozenset([budget.namespace])
            self._index.add(account, budget.selector, namespace)
            account.members = self._pods.select(PodQuery(budget.selector, namespace))
            if budget.disrupted:
                spent = [s for s in account.members if self._pods.at(s).name in budget.disrupted]
                account.members.difference_update(spent)
            for uid, (name, time) in old.charges.items() if old else ():
                pod = self._pods.get(uid)
                if pod and not pod.terminating and name not in budget.disrupted:
                    account.charges[uid] = name, time
        return old.budget if old else None

    def add_pod(self, pod: Pod, slot: int) -> None:
        for account in self._index.matching(pod.namespace, pod.labels):
            if pod.name not in account.budget.disrupted:
                account.members.add(slot)

    def remove_pod(self, pod: Pod, slot: int) -> None:
        for account in self._index.matching(pod.namespace, pod.labels):
            account.members.discard(slot)

    def charge(self, victim: Pod, now: float) -> None:
        for account in self._index.matching(victim.namespace, victim.labels):
            live = {u: c for u, c in account.charges.items() if c[1] > now - CHARGE_SECONDS}
            account.charges = live | {victim.uid: (victim.name, now)}

    def refund(self, victim: Pod) -> None:
        for account in self._index.matching(victim.namespace, victim.labels):
            account.charges.pop(victim.uid, None)

    def coverage(self, now: float, *, strict: bool) -> Coverage:
        """`strict` reads budgets as the Eviction API does, and not as kube-scheduler does."""
        members, allowed = [], []
        for account in self._accounts.values():
            budget = account.budget
            if strict:
                members.append(account.members)
            elif budget.selector.requirements:
                members.append(self._pods.labelled_among(account.members))
            else:
                continue
            left = budget.allowed if budget.current or not strict else 0
            if account.charges:
                left -= sum(time > now - CHARGE_SECONDS for _, time in account.charges.values())
            allowed.append(left)
        sizes = np.fromiter(map(len, members), np.intp, len(members))
        slots = np.fromiter(chain.from_iterable(members), np.intp, sizes.sum())
        budgets = np.repeat(np.arange(len(members)), sizes)
        if strict:
            counted = self._pods.columns.disruptable[slots]
            slots, budgets = slots[counted], budgets[counted]
        return Coverage(slots, budgets, np.array(allowed, np.float64))
