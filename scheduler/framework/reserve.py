"""The Reserve and PreBind extension points: objects that a pod needs before it can be bound."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from scheduler.framework.plugin import Plugin
from scheduler.model.kind import Kind
from scheduler.model.pod import Pod
from scheduler.model.record import ClusterObject, ObjectKey, key_of


class Patch(NamedTuple):
    """A write to one object, at the version of the record that it was made for.

    Until the watch brings a later record, the cluster shows `edited`, so filters need not know.
    """

    kind: Kind[Any]
    #: Empty for a cluster-scoped object.
    namespace: str
    name: str
    resource_version: str
    #: A JSON merge patch, a whole subresource, or a new object. The writer adds the version.
    body: Mapping[str, Any]
    #: The object's record as the watch showed it, which is None for one that is to be created.
    stored: ClusterObject | None
    #: The record as the patch will leave it, or None if the cluster is not to show that.
    edited: ClusterObject | None
    #: What it asks for, to follow "Asking for" in the log.
    summary: str
    subresource: str = ""
    verb: Literal["patch", "update", "create", "delete"] = "patch"

    @property
    def record(self) -> ClusterObject:
        """Some record of its object."""
        record = self.edited or self.stored
        assert record is not None
        return record

    @property
    def key(self) -> ObjectKey:
        """What tells its object from all others."""
        return key_of(self.record)


class Notice(NamedTuple):
    """That a pod waits at PreBind for someone else's work, which may take long."""

    #: The reason and the note of an event on the pod, if there is to be one.
    reason: str = ""
    note: str = ""


class Release(NamedTuple):
    """What a pod without a node has yet to give back of what was written for it."""

    #: The objects after whose changes to ask again.
    keys: Collection[ObjectKey]
    patches: Sequence[Patch]
    #: A clause for the pod's message if this may let it fit, so that it evicts nobody, or else "".
    may_help: str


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

    def held_records(self) -> Iterable[ClusterObject]:
        """Yield records of the plugin's own, which the cluster has while the pod is assumed."""
        return ()

    def notice(self) -> Notice | None:
        """After `pre_bind`, return what to tell others, if the wait is not just for its patches."""
        return Notice()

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

    def release(self, pod: Pod, *, rejected: bool) -> Release | None:
        """Return what a pod that got no node, or lost it, has yet to give back, or None.

        This is kube-scheduler's Unreserve and its PostFilter. `rejected` is whether the plugin's
        own filter kept the pod off some node. It changes nothing.
        """
        return None

    def voiding_patches(self) -> Sequence[Patch]:
        """Return the patches after which no write of an earlier leader's can do harm."""
        return ()
