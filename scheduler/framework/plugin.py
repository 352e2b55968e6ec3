"""What a plugin is. Each call covers all nodes at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import ClassVar, NamedTuple

import numpy as np

from scheduler.framework.configuration import Profile
from scheduler.model.pod import Pod
from scheduler.state.changes import Change
from scheduler.state.cluster import Cluster
from scheduler.state.label_index import PodQuery
from scheduler.state.pods import PodTable
from scheduler.state.traits import Trait
from scheduler.state.vectors import Indexes, Mask, Scores, Vector

MAX_SCORE = 100

#: Whether a change may have helped a given waiting pod.
Hint = Callable[[Pod], bool]


class PluginError(Exception):
    """The pod cannot be judged at all, as against not fitting."""


class Relief(NamedTuple):
    """A rule as a sum, which lets preemption weigh evictions on all nodes at once."""

    #: For each node, how much must be freed there. Zero or less where the rule holds.
    excess: Vector
    #: For each placed pod, by slot, how much evicting it frees on its own node.
    per_pod: Vector


class Rejection(NamedTuple):
    #: In kube-scheduler's words.
    reason: str
    #: The nodes rejected, which may be none. None rejects the pod itself, wherever it might go.
    nodes: Mask | None
    #: None where no eviction makes a difference. It holds only until the cluster next changes.
    relief: Callable[[], Relief] | None = None


class Following(NamedTuple):
    """Placed pods whose going may help a waiting pod."""

    query: PodQuery
    #: Whether their coming may help too.
    arrivals: bool = True


class Cause(ABC):
    """Something that keeps a pod waiting, and can tell when that may be over.

    `hint` and `follows` may wake a pod in vain, but between them must never miss one.
    """

    @abstractmethod
    def hint(self, change: Change) -> Hint | None:
        """Pick out the pods that a change, already applied, may have helped. None is none."""

    def follows(self, pod: Pod) -> Iterable[Following]:
        """Unlike a hint, these are indexed, and cost nothing when other pods come and go."""
        return ()

    @abstractmethod
    def concerns(self, pod: Pod) -> Hashable:
        """All that hints read of a pod that has just failed. Pods alike in it are asked once."""

    @property
    def dormant(self) -> bool:
        """Whether the pods that are followed make no difference for now."""
        return False


class Plugin:
    name: ClassVar[str]

    def __init__(self, profile: Profile, cluster: Cluster) -> None:
        self.profile = profile
        self.cluster = cluster


class Filter(Plugin, Cause):
    #: Whether a node reports all of this plugin's reasons, and not just the first.
    reports_every_reason: ClassVar[bool] = False

    def pre_filter(self, pod: Pod) -> Rejection | None:
        """A rejection that takes precedence over those of every plugin's `filter`."""
        return None

    @abstractmethod
    def filter(self, pod: Pod) -> Iterator[Rejection]: ...

    def minds(self, pod: Pod) -> Hint | None:
        """Pick out the nominated pods that must be put on their nodes for the pod to be judged."""
        return None

    def passes_on(self, node_name: str) -> Hint | None:
        """A hint for a change that concerns one node: ask the filter about that node."""
        row = self.cluster.nodes.rows.get(node_name)
        if row is None:
            return None
        return lambda pod: not any(r.nodes is None or r.nodes[row] for r in self.filter(pod))


class Scorer(Plugin, ABC):
    @abstractmethod
    def score(self, pod: Pod, rows: Indexes) -> Scores | None:
        """Give each feasible node in `rows` 0 to 100, or return None for no opinion."""


def taken_by(pods: PodTable, rivals: Iterable[Trait], reason: str) -> Rejection:
    """Reject the nodes where a pod holds any of these ports or disks."""
    held = [(rival, 1) for rival in rivals if pods.any_with(rival)]
    holders = pods.weigh(held)
    return Rejection(reason, holders > 0, lambda: Relief(holders, pods.mark_weighed(held)))


def any_pod(pod: Pod) -> bool:
    return True


def any_of(hints: Iterable[Hint | None]) -> Hint | None:
    found = [hint for hint in hints if hint]
    if len(found) < 2:
        return found[0] if found else None
    return lambda pod: any(hint(pod) for hint in found)


def share_of_best(raw: Vector) -> Vector:
    """Scale so that the highest becomes 100. Zeros stay zeros."""
    return np.floor(raw * MAX_SCORE / max(1, raw.max()))
