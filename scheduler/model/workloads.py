"""The objects that put pods into groups: namespaces, Services and controllers."""

import msgspec

from scheduler.model import wire
from scheduler.model.extent import Extent
from scheduler.model.record import Labels, Record, shared
from scheduler.model.selectors import EVERYTHING, Selector


class Namespace(Record, frozen=True):
    name: str
    labels: Labels

    @property
    def key(self) -> str:
        return self.name


class Workload(Record, frozen=True):
    """A Service or a controller. Pods with no constraints of their own spread by its selector."""

    kind: str
    namespace: str
    name: str
    selector: Selector

    @property
    def key(self) -> tuple[str, str, str]:
        return self.kind, self.namespace, self.name


def decode_namespace(data: bytes | msgspec.Raw) -> Namespace:
    metadata = msgspec.json.decode(data, type=wire.Object).metadata
    return Namespace(metadata.name, metadata.labels)


def decode_workload(kind: str, data: bytes | msgspec.Raw) -> Workload:
    """A selector that is past a limit is read as empty, so no pods spread by it."""
    given: wire.LabelSelector | None
    if kind in ("Service", "ReplicationController"):
        by_set = msgspec.json.decode(data, type=wire.SelectsByLabelSet)
        metadata, given = by_set.metadata, wire.LabelSelector(by_set.spec.selector)
    else:
        by_selector = msgspec.json.decode(data, type=wire.SelectsByLabelSelector)
        metadata, given = by_selector.metadata, by_selector.spec.selector
    usable = given and not Extent.of_selectors([given]).refusal
    selector = Selector.of(given) if usable else EVERYTHING
    return Workload(kind, shared(metadata.namespace), metadata.name, selector)
