"""What well-known names mean on ordinary clusters."""

import re

from scheduler.model.node import ZONE
from scheduler.model.resources import is_extended
from scheduler.model.taints import reserves_a_pool
from scheduler.model.wire import Taint

SYSTEM_CLASSES = ("system-cluster-critical", "system-node-critical")
#: Their values name a group of nodes that an autoscaler may have emptied.
NODE_GROUP_LABELS = (
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "karpenter.sh/nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
)
#: A selector on these says what a pod can run on, and does not ask for a pool.
GENERAL_LABELS = frozenset(
    [ZONE, "topology.kubernetes.io/region"]
    + [f"{prefix}kubernetes.io/{name}" for prefix in ("", "beta.") for name in ("os", "arch")]
)

_SYSTEM_NAMESPACE = re.compile(
    r"(kube|openshift|gke|gmp|calico|tigera)-.*|.*-system|local-path-storage|karpenter"
    r"|(nvidia-)?gpu-operator"
)
_PROVIDER_LABEL = re.compile(
    r"(.*\.)?(kubernetes\.io|k8s\.io|x-k8s\.io|amazonaws\.com|k8s\.aws|eksctl\.io|google\.com"
    r"|gke\.io|azure\.com|karpenter\.sh|nvidia\.com)/.*|agentpool"
)
_SPOT = re.compile(r"\b(spot|preemptible)", re.IGNORECASE)
_OTHER_PLATFORM = re.compile(
    r"(.*/)?(os|arch|compute-type)|virtual-kubelet\.io/provider|sandbox\.gke\.io/runtime"
)


def is_system_namespace(name: str) -> bool:
    """Return whether the namespace is, by its name, for the cluster's own components."""
    return _SYSTEM_NAMESPACE.fullmatch(name) is not None


def is_provider_label(key: str) -> bool:
    """Return whether Kubernetes, a cloud or a vendor chose the key, so that it cannot change."""
    return _PROVIDER_LABEL.fullmatch(key) is not None


def is_gpu(resource: str) -> bool:
    """Return whether the resource is a GPU, or a slice of one."""
    return is_extended(resource) and ("gpu" in resource or resource.startswith("nvidia.com/mig-"))


def marks_another_platform(taint: Taint) -> bool:
    """Return whether it marks Windows, Arm, Fargate or the like, where most pods cannot run."""
    return _OTHER_PLATFORM.fullmatch(taint.key) is not None


def is_hard_pool_taint(taint: Taint) -> bool:
    """Return whether it keeps a pool for some pods, and forbids the others."""
    return taint.effect != "PreferNoSchedule" and reserves_a_pool(taint)


def dedicates(taint: Taint) -> bool:
    """Return whether pods that tolerate it are meant to run there, unlike those on spot nodes."""
    optional = marks_another_platform(taint) or _SPOT.search(f"{taint.key} {taint.value}")
    return is_hard_pool_taint(taint) and not optional
