"""The configuration once it is checked and its defaults are applied."""

from typing import Literal

from scheduler.model.affinity import NodeAffinity, SpreadConstraint
from scheduler.model.node import HOSTNAME, ZONE
from scheduler.model.record import Record
from scheduler.model.resources import CPU, MEMORY, is_extended

#: Resource names with their weights.
WeightedResources = tuple[tuple[str, int], ...]
_CPU_AND_MEMORY: WeightedResources = ((CPU, 1), (MEMORY, 1))
MAX_GRACE_PERIOD = 600

#: Intel's are named in full: its millicores, tiles and memory are not devices.
ACCELERATORS = (
    "nvidia.com/gpu",
    "nvidia.com/gpu.shared",
    "nvidia.com/mig-*",
    "amd.com/gpu",
    "amd.com/*px_nps*",
    "gpu.intel.com/i915",
    "gpu.intel.com/xe",
    "habana.ai/gaudi",
    "google.com/tpu",
)


class FitArgs(Record, frozen=True):
    strategy: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"] = (
        "LeastAllocated"
    )
    resources: WeightedResources = _CPU_AND_MEMORY
    #: RequestedToCapacityRatio's points: utilization from 0 to 100, score from 0 to 10.
    shape: tuple[tuple[int, int], ...] = ()
    ignored_resources: frozenset[str] = frozenset()
    ignored_resource_groups: frozenset[str] = frozenset()

    def ignores(self, name: str) -> bool:
        return is_extended(name) and (
            name in self.ignored_resources or name.partition("/")[0] in self.ignored_resource_groups
        )


class InterPodAffinityArgs(Record, frozen=True):
    hard_pod_affinity_weight: int = 1
    ignore_preferred_terms_of_existing_pods: bool = False


class SpreadArgs(Record, frozen=True):
    #: For pods with no constraints. Their selector comes from the pod's Services and controller.
    default_constraints: tuple[SpreadConstraint, ...] = (
        SpreadConstraint(HOSTNAME, max_skew=3, hard=False),
        SpreadConstraint(ZONE, max_skew=5, hard=False),
    )
    #: `defaultingType: System`, under which a node may lack a topology key and still be scored.
    system_defaulted: bool = True


class RejectionArgs(Record, frozen=True):
    threshold: int = 3
    avoid_seconds: int = 600


class GangArgs(Record, frozen=True):
    #: The age at which a waiting gang or pod may reserve room, and for how long. Zero is never.
    reserve_after: int = 300
    reserve_for: int = 1800
    #: A reservation ends early once nothing has come free for it for this long.
    reserve_idle: int = 600
    #: For a group that gives no `scheduleTimeoutSeconds`.
    timeout: int = 300
    #: Node labels that name network domains, the tightest first.
    topology_keys: tuple[str, ...] = ("topology.kubernetes.io/rack", ZONE)


class Profile(Record, frozen=True):
    """One scheduler name's policy. It names only plugins that Berth implements."""

    scheduler_name: str
    #: Filter plugins in order. A node reports the first that rejects it.
    filters: tuple[str, ...]
    #: Score plugins with their weights.
    scorers: tuple[tuple[str, int], ...]
    #: Whether DefaultPreemption is on, and whether it may never violate a PodDisruptionBudget.
    preemption: bool = True
    strict_budgets: bool = False
    #: The longest grace period that a victim gets, in seconds.
    max_grace_period: int = MAX_GRACE_PERIOD
    fit: FitArgs = FitArgs()
    balanced_resources: tuple[str, ...] = (CPU, MEMORY)
    added_affinity: NodeAffinity = NodeAffinity()
    inter_pod_affinity: InterPodAffinityArgs = InterPodAffinityArgs()
    spread: SpreadArgs = SpreadArgs()
    #: Seconds that a pod may hold its room while its claims are being bound.
    bind_timeout: float = 600.0
    kubelet_rejections: RejectionArgs = RejectionArgs()
    #: The resources that AcceleratorPacking packs. `*` stands for any text.
    accelerators: tuple[str, ...] = ACCELERATORS
    #: Whether GangScheduling is on.
    gangs: bool = True
    gang_args: GangArgs = GangArgs()


class ClientConnection(Record, frozen=True):
    kubeconfig: str = ""
    #: Requests a second. None is no limit.
    qps: float | None = None
    burst: int = 100


class LeaderElection(Record, frozen=True):
    """Durations are in seconds."""

    lease_name: str
    lease_namespace: str = "kube-system"
    enabled: bool = True
    lease_duration: float = 15.0
    renew_deadline: float = 10.0
    retry_period: float = 2.0


class Configuration(Record, frozen=True):
    profiles: tuple[Profile, ...]
    leader_election: LeaderElection
    client_connection: ClientConnection = ClientConnection()
    pod_initial_backoff: float = 1.0
    pod_max_backoff: float = 10.0
    #: How much the hint in a failure's message may tell.
    hints: Literal["full", "redacted", "off"] = "redacted"
    #: Settings that were accepted but do not do what they seem to, a sentence each, for the log.
    notices: tuple[str, ...] = ()
