"""PodDisruptionBudgets."""

import msgspec

from scheduler.model import wire
from scheduler.model.record import Record, shared
from scheduler.model.rule_counts import RuleCounts
from scheduler.model.selectors import Requirement, Selector

# No label has this key. Unlike the empty selector, kube-scheduler's reading does not pass it over.
_EVERY_POD = Selector(frozenset([Requirement("", "DoesNotExist")]))


class Budget(Record, frozen=True):
    """A PodDisruptionBudget, with what its status allows."""

    namespace: str
    name: str
    selector: Selector
    #: How many more of its pods may be disrupted.
    allowed: int
    #: Names of pods whose eviction `allowed` already reflects.
    disrupted: frozenset[str]
    #: Whether the status is about the present spec.
    current: bool
    #: Even a status equal to the last is news: it was worked out later.
    resource_version: str
    #: Whether the Eviction API now lets a pod that is not Ready go, at no cost to `allowed`.
    spares_unready: bool = False

    @property
    def key(self) -> tuple[str, str]:
        """Its namespace and name."""
        return self.namespace, self.name


def decode_budget(data: bytes | msgspec.Raw) -> Budget:
    """Read a PodDisruptionBudget from its JSON."""
    budget = msgspec.json.decode(data, type=wire.PodDisruptionBudget)
    metadata, status = budget.metadata, budget.status
    if RuleCounts.of_selectors([budget.spec.selector]).refusal:
        # It might select any pod of its namespace, and might allow none to go.
        version = metadata.resource_version
        return Budget(metadata.namespace, metadata.name, _EVERY_POD, 0, frozenset(), True, version)
    return Budget(
        namespace=shared(metadata.namespace),
        name=metadata.name,
        selector=shared(Selector.of(budget.spec.selector)),
        allowed=status.disruptions_allowed,
        disrupted=frozenset(status.disrupted_pods),
        current=status.observed_generation >= metadata.generation,
        resource_version=metadata.resource_version,
        spares_unready=budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
        or status.current_healthy >= status.desired_healthy > 0,
    )
