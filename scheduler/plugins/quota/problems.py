"""What makes no sense in a Queue, for its status and for `berth audit`."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Literal, NamedTuple

import numpy as np

from scheduler.model.amounts import spell_amount
from scheduler.model.field_path import quoted
from scheduler.model.resources import BASIC, PODS
from scheduler.model.suggest import did_you_mean
from scheduler.model.syntax import is_label_value, is_qualified_name
from scheduler.model.words import distinct
from scheduler.plugins.quota.charges import is_device
from scheduler.plugins.quota.queues import Quota
from scheduler.plugins.quota.table import QueueTable
from scheduler.plugins.quota.team import Team

#: The first are wrong in any cluster. The last three may only mean that nodes are yet to come.
Reason = Literal[
    "Unreadable",
    "NamespaceTaken",
    "QuotaNeverApplies",
    "NoSuchResource",
    "GuaranteeAboveLimit",
    "NoNodes",
    "ResourceNotOffered",
    "GuaranteeAboveNodes",
]
DEPENDS_ON_NODES: frozenset[Reason] = frozenset(
    ["NoNodes", "ResourceNotOffered", "GuaranteeAboveNodes"]
)
#: How like an offered resource a typo is, from 0 to 1.
_TYPO = 0.9


class Problem(NamedTuple):
    """Something in a Queue that does not do what it seems to. The rest of the Queue applies."""

    reason: Reason
    #: A clause that begins with the field.
    message: str


def problems_of(team: Team, table: QueueTable) -> Iterator[Problem]:
    """Yield what makes no sense in a team's Queue by itself, or among the cluster's nodes."""
    queue, owners = team.queue, table.owners.named
    if queue.problem:
        yield Problem("Unreadable", f"spec cannot be read, so it has no effect: {queue.problem}")
    if lost := [name for name in queue.namespaces if owners[name] != queue.name]:
        winners = distinct(owners[name] for name in lost)
        yield Problem(
            "NamespaceTaken", f"spec.namespaces: the older Queue {winners} keeps {distinct(lost)}"
        )
    for pool, quota in enumerate(queue.quotas):
        for reason, clause in _of_quota(team, table, pool, quota):
            yield Problem(reason, f"spec.quotas[{pool}]{clause}")


def _of_quota(team: Team, table: QueueTable, pool: int, quota: Quota) -> Iterator[Problem]:
    if pool not in team.pools.possible:
        yield Problem("QuotaNeverApplies", " never applies: an earlier quota selects all its nodes")
        return
    for each in sorted(quota.selector.requirements, key=lambda each: each.key):
        if not (is_qualified_name(each.key) and is_label_value(min(each.values))):
            label = quoted(f"{each.key}={min(each.values)}")
            yield Problem("QuotaNeverApplies", f".nodeSelector: no node can have the label {label}")
            return
    nodes, limits = team.pools.nodes_in([pool]), dict(quota.limit)
    if not nodes.any():
        yield Problem("NoNodes", " selects no node")
    for field, amounts in (("guaranteed", quota.guaranteed), ("limit", quota.limit)):
        for name, amount in amounts:
            has = table.supply.allocatable(table.charges.name_of(name))
            total, at = float(np.sum(has, where=nodes)), f".{field}: {quoted(name)}"
            if not _can_be_requested(name):
                known = (*BASIC, PODS, *table.supply.kinds())
                hint = did_you_mean(name.removeprefix("requests.").removeprefix("limits."), known)
                yield Problem(
                    "NoSuchResource", f"{at} is nothing that a pod can request.{hint}".rstrip(".")
                )
            elif nodes.any() and not total and amount and not table.is_served(name):
                hint = did_you_mean(name, table.supply.kinds()) if not has.any() else ""
                reason: Reason = "ResourceNotOffered"
                if hint and _is_a_typo(name, table.supply.kinds()):
                    reason = "NoSuchResource"
                yield Problem(reason, f"{at} is on none of its nodes.{hint}".rstrip("."))
            elif field == "guaranteed" and amount > limits.get(name, amount):
                limit = spell_amount(name, limits[name])
                yield Problem("GuaranteeAboveLimit", f"{at} is cut to its limit of {limit}")
            elif field == "guaranteed" and amount > total > 0:
                figures = (
                    f"{spell_amount(name, amount)}, and its nodes have {spell_amount(name, total)}"
                )
                yield Problem("GuaranteeAboveNodes", f"{at} is {figures}")


def _can_be_requested(name: str) -> bool:
    if name in (*BASIC, PODS) or name.startswith("hugepages-"):
        return True
    return (
        is_device(name)
        and is_qualified_name(name)
        and not name.startswith(("requests.", "limits."))
    )


def _is_a_typo(name: str, offered: Iterable[str]) -> bool:
    """Return whether a resource is so like another that it is hardly of nodes yet to come."""
    digits = [*filter(str.isdigit, name)]  # Another size of partition is no typo.
    others = [each for each in offered if [*filter(str.isdigit, each)] == digits]
    return bool(get_close_matches(name, others, n=1, cutoff=_TYPO))
