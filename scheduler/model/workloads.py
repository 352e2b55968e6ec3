"""The objects that put pods into groups: namespaces, Services and controllers."""

import msgspec

from scheduler.model import wire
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
    if kind in ("Service", "ReplicationController"):
        by_set = msgspec.json.decode(data, type=wire.SelectsByLabelSet)
        metadata, selector = by_set.metadata, Selector.of_labels(by_set.spec.selector)
    else:
        by_selector = msgspec.json.decode(data, type=wire.SelectsByLabelSelector)
        metadata, given = by_selector.metadata, by_selector.spec.selector
        selector = Selector.of(given) if given else EVERYTHING
    return Workload(kind, shared(metadata.namespace), metadata.name, selector)
