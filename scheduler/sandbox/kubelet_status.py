"""What a simulated kubelet reads of nodes and pods, and what it reports about them."""

from datetime import datetime

import msgspec

from scheduler.sandbox.client import Manifest

#: On a pod that may end: how long it runs before it succeeds.
RUN_SECONDS_ANNOTATION = "sandbox.berth/run-seconds"
#: The same for a Job's pod that does not say.
JOB_RUN_SECONDS = 10.0
#: How long a node stays Ready without a heartbeat. Real kubelets send one every 10 s, which for
#: 5,000 nodes would be 500 writes a second.
LEASE_SECONDS = 3600


class _OwnerKind(msgspec.Struct, rename="camel"):
    """An owner reference, of which only the kind is read."""

    kind: str


class _KubeletMetadata(msgspec.Struct, rename="camel"):
    """What a kubelet reads of an object's `metadata`."""

    name: str
    uid: str
    resource_version: str
    namespace: str = ""
    annotations: dict[str, str] | None = None
    owner_references: tuple[_OwnerKind, ...] = ()
    finalizers: tuple[str, ...] = ()
    deletion_timestamp: str = ""
    deletion_grace_period_seconds: int = 0


class _KubeletContainer(msgspec.Struct, rename="camel"):
    """What a kubelet reads of a container."""

    name: str
    image: str = ""
    restart_policy: str = ""


class _KubeletSpec(msgspec.Struct, rename="camel"):
    """What a kubelet reads of a pod's `spec`."""

    node_name: str = ""
    restart_policy: str = ""
    containers: tuple[_KubeletContainer, ...] = ()
    init_containers: tuple[_KubeletContainer, ...] = ()


class _ConditionStatus(msgspec.Struct, rename="camel"):
    """A condition's type and status."""

    type: str = ""
    status: str = ""


class _KubeletStatus(msgspec.Struct, rename="camel"):
    """What a kubelet reads of a node's or a pod's `status`."""

    phase: str = ""
    start_time: datetime | None = None
    conditions: tuple[_ConditionStatus, ...] = ()


class NodeOrPod(msgspec.Struct, rename="camel"):
    """What a kubelet reads of a node or a pod."""

    metadata: _KubeletMetadata
    spec: _KubeletSpec
    status: _KubeletStatus

    @property
    def key(self) -> str:
        """A node's name, or a pod's namespace and name."""
        return f"{self.metadata.namespace}/{self.metadata.name}".lstrip("/")

    @property
    def ready(self) -> str:
        """The Ready condition's status, or nothing."""
        return next((c.status for c in self.status.conditions if c.type == "Ready"), "")

    @property
    def finished(self) -> bool:
        """Whether the pod has succeeded or failed."""
        return self.status.phase in ("Succeeded", "Failed")


def ready_node(now: datetime) -> Manifest:
    """Return the status of a healthy node."""
    conditions = [
        _condition("MemoryPressure", "False", now, "KubeletHasSufficientMemory"),
        _condition("DiskPressure", "False", now, "KubeletHasNoDiskPressure"),
        _condition("PIDPressure", "False", now, "KubeletHasSufficientPID"),
        _condition("Ready", "True", now, "KubeletReady"),
    ]
    return {"conditions": [{**c, "lastHeartbeatTime": _timestamp(now)} for c in conditions]}


def lease(node: NodeOrPod, now: datetime) -> Manifest:
    """Return the Lease that is the node's heartbeat."""
    name = node.metadata.name
    owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node.metadata.uid}
    return {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": name, "ownerReferences": [owner]},
        "spec": {
            "holderIdentity": name,
            "leaseDurationSeconds": LEASE_SECONDS,
            "renewTime": now.isoformat(timespec="microseconds"),
        },
    }


def running_pod(pod: NodeOrPod, now: datetime) -> Manifest:
    """Return the status of a pod whose containers have started."""
    started = _timestamp(pod.status.start_time or now)
    running = {"running": {"startedAt": started}}
    types = "PodScheduled", "PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready"
    return {
        "phase": "Running",
        "startTime": started,
        "conditions": [_condition(type_, "True", now) for type_ in types],
        **_container_statuses(pod, started, running),
    }


def finished_pod(pod: NodeOrPod, now: datetime, exit_code: int) -> Manifest:
    """Return the status of a pod whose containers have ended with that code."""
    started = _timestamp(pod.status.start_time or now)
    reason = "PodFailed" if exit_code else "PodCompleted"
    return {
        "phase": "Failed" if exit_code else "Succeeded",
        "conditions": [_condition(t, "False", now, reason) for t in ("ContainersReady", "Ready")],
        **_container_statuses(pod, started, _terminated(exit_code, started, _timestamp(now))),
    }


def seconds_left(pod: NodeOrPod, now: datetime) -> float | None:
    """Return how much longer a running pod runs, or None if for ever."""
    if pod.spec.restart_policy == "Always":
        return None
    wanted = (pod.metadata.annotations or {}).get(RUN_SECONDS_ANNOTATION)
    if wanted is None:
        if not any(owner.kind == "Job" for owner in pod.metadata.owner_references):
            return None
        seconds = JOB_RUN_SECONDS
    elif wanted.isdecimal():
        seconds = float(wanted)
    else:
        return None
    return seconds - (now - (pod.status.start_time or now)).total_seconds()


def _container_statuses(pod: NodeOrPod, started: str, state: Manifest) -> Manifest:
    def status(container: _KubeletContainer, state: Manifest) -> Manifest:
        return {
            "name": container.name,
            "image": container.image,
            "imageID": "",
            "restartCount": 0,
            "ready": "running" in state,
            "started": "running" in state,
            "state": state,
        }

    initialized = _terminated(0, started, started)
    return {
        "containerStatuses": [status(container, state) for container in pod.spec.containers],
        "initContainerStatuses": [
            status(container, state if container.restart_policy == "Always" else initialized)
            for container in pod.spec.init_containers
        ],
    }


def _terminated(exit_code: int, started: str, finished: str) -> Manifest:
    reason = "Error" if exit_code else "Completed"
    times = {"startedAt": started, "finishedAt": finished}
    return {"terminated": {"exitCode": exit_code, "reason": reason, **times}}


def _condition(type_: str, status: str, now: datetime, reason: str | None = None) -> Manifest:
    # None removes an earlier reason or message in a patch.
    why = {"reason": reason, "message": None}
    return {"type": type_, "status": status, "lastTransitionTime": _timestamp(now), **why}


def _timestamp(moment: datetime) -> str:
    return moment.isoformat(timespec="seconds")
