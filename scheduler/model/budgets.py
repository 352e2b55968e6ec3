"""PodDisruptionBudgets."""

import msgspec

from scheduler.model import wire
from scheduler.model.record import Record, shared
from scheduler.model.selectors import Selector


class Budget(Record, frozen=True):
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

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.name


def decode_budget(data: bytes | msgspec.Raw) -> Budget:
    budget = msgspec.json.decode(data, type=wire.PodDisruptionBudget)
    metadata, status = budget.metadata, budget.status
    return Budget(
        namespace=shared(metadata.namespace),
        name=metadata.name,
        selector=shared(Selector.of(budget.spec.selector)),
        allowed=status.disruptions_allowed,
        disrupted=frozenset(status.disrupted_pods),
        current=status.observed_generation >= metadata.generation,
        resource_version=metadata.resource_version,
    )
