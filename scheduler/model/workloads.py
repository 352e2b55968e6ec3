"""The objects that put pods into groups: namespaces, Services and controllers."""

import msgspec

from scheduler.model import wire
from scheduler.model.conventions import volcano
from scheduler.model.pod import Pod, decode_pod
from scheduler.model.record import Labels, Record, shared
from scheduler.model.resources import default_requests_to_limits
from scheduler.model.rule_counts import RuleCounts
from scheduler.model.selectors import EVERYTHING, Selector


class Namespace(Record, frozen=True):
    """A Namespace, whose labels a `namespaceSelector` reads."""

    name: str
    labels: Labels

    @property
    def key(self) -> str:
        """Its name."""
        return self.name


class Workload(Record, frozen=True):
    """A Service or a controller. Pods with no constraints of their own spread by its selector."""

    kind: str
    namespace: str
    name: str
    selector: Selector
    #: A pod like those that a controller has yet to create, and how many it lacks.
    coming: tuple[Pod, int] | None = None
    #: Whether its own annotations ask for a gang, for which another controller marks its pods.
    asks_for_gang: bool = False

    @property
    def key(self) -> tuple[str, str, str]:
        """Its kind, namespace and name."""
        return self.kind, self.namespace, self.name


def decode_namespace(data: bytes | msgspec.Raw) -> Namespace:
    """Read a Namespace from its JSON."""
    metadata = msgspec.json.decode(data, type=wire.Object).metadata
    return Namespace(metadata.name, metadata.labels)


def decode_workload(kind: str, data: bytes | msgspec.Raw) -> Workload:
    """Read a Service or a controller. A selector past a limit is read as empty, and unused."""
    given: wire.LabelSelector | None
    if kind in ("Service", "ReplicationController"):
        by_set = msgspec.json.decode(data, type=wire.SelectsByLabelSet)
        metadata, given = by_set.metadata, wire.LabelSelector(by_set.spec.selector)
    else:
        by_selector = msgspec.json.decode(data, type=wire.SelectsByLabelSelector)
        metadata, given = by_selector.metadata, by_selector.spec.selector
    usable = given and not RuleCounts.of_selectors([given]).refusal
    selector = Selector.of(given) if usable else EVERYTHING
    coming = (
        None
        if kind == "Service" or metadata.deletion_timestamp
        else _coming(data, metadata.generation)
    )
    gang = volcano.has_a_minimum(metadata.annotations)
    return Workload(kind, shared(metadata.namespace), metadata.name, selector, coming, gang)


class _Replicas(wire.Wire, frozen=True):
    """The spec or the status of a controller."""

    replicas: int | None = None
    observed_generation: int | None = None
    template: msgspec.Raw = msgspec.Raw(b"null")


class _Controller(wire.Wire, frozen=True):
    """A ReplicationController, a ReplicaSet or a StatefulSet."""

    spec: _Replicas = _Replicas()
    status: _Replicas | None = None


def _coming(data: bytes | msgspec.Raw, generation: int) -> tuple[Pod, int] | None:
    controller = msgspec.json.decode(data, type=_Controller)
    spec, status = controller.spec, controller.status or _Replicas()
    lacking = (spec.replicas or 0) - (status.replicas or 0)
    # A controller writes the generation once it has made the pods, or failed to.
    if lacking <= 0 or status.observed_generation == generation:
        return None
    if not (template := msgspec.json.decode(spec.template)) or not template.get("spec"):
        return None
    for container in template["spec"].get("containers") or ():
        default_requests_to_limits(container)
    return decode_pod(msgspec.json.encode({"metadata": {}, "spec": template["spec"]})), lacking
