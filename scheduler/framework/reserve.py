"""The Reserve and PreBind extension points: objects that a pod needs before it can be bound."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from scheduler.framework.plugin import Plugin
from scheduler.model.kind import Kind
from scheduler.model.pod import Pod
from scheduler.model.record import ClusterObject, ObjectKey


class Patch(NamedTuple):
    """A JSON merge patch of one object, at the version of the record that it was made for.

    Until the watch brings a later record, the cluster shows `edited`, so filters need not know.
    """

    kind: Kind[Any]
    #: Empty for a cluster-scoped object.
    namespace: str
    name: str
    resource_version: str
    #: Without the version, which the writer adds.
    body: Mapping[str, Any]
    #: The object's record as the watch showed it, and as the patch will leave it.
    stored: ClusterObject
    edited: ClusterObject
    #: What it asks for, to follow "Asking for" in the log.
    summary: str


class Reservation(ABC):
    """What a plugin has chosen for an assumed pod on its node. The Binding waits for it."""

    #: The plugin that made it.
    plugin: "Reserve"
    #: The objects whose changes can move it on.
    keys: Collection[ObjectKey]
    #: The seconds after which the pod gives up its node.
    timeout: float

    @abstractmethod
    def edited_records(self) -> Iterable[ClusterObject]:
        """Yield the records as they are meant to become, for a trial that places several pods."""

    @abstractmethod
    def observe(self, unconfirmed: Container[ObjectKey]) -> None:
        """Note how its objects stand after a change. The `unconfirmed` ones show a `Patch`."""

    @abstractmethod
    def pre_bind(self) -> Sequence[Patch] | None:
        """Return the patches to send now, perhaps none, or None once the pod can be bound.

        Raise `PluginError` if it never can. A patch that another write overtook is made again.
        """

    @abstractmethod
    def why_late(self, unconfirmed: Container[ObjectKey]) -> str:
        """Return a clause that says what it still waits for, once its time is up."""


class Reserve(Plugin, ABC):
    """A plugin that sets objects aside for a pod once its node is chosen."""

    #: What a pod waits for meanwhile, as a plural noun for its messages.
    subject: ClassVar[str]
    #: The kinds that it patches, for the check of permissions.
    patches: ClassVar[tuple[Kind[Any], ...]] = ()

    @abstractmethod
    def reserve(self, pod: Pod, node_name: str) -> Reservation | None:
        """Return what the pod gets on a node that passed the filters, or None if it needs nothing.

        It changes nothing, so it is called in trials too.
        """

    def reserved_node(self, pod: Pod) -> str:
        """Return the node for which an earlier leader began to reserve for the pod, or ""."""
        return ""
