"""The fields of each kind that scheduling and advice read.

What the engine reads is taken from its own structs, so the two cannot drift apart. What is
named here is read by advice alone. Anything else may be private, and is left out.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec
import msgspec.inspect

from scheduler.model import jobs, wire
from scheduler.model.annotations import LISTED_ANNOTATIONS
from scheduler.model.conventions import coscheduling
from scheduler.model.declared import declared
from scheduler.model.kinds import NATIVE_GROUP, VOLCANO_GROUP
from scheduler.plugins.dynamic_resources import wire_devices
from scheduler.plugins.quota.queues import QUEUES
from scheduler.plugins.volumes import wire_storage
from scheduler.snapshot import installed, managers
from scheduler.snapshot.field_masks import FieldMask, decoder, each, fields, keys, read_by, union
from scheduler.snapshot.kinds import LISTED, PARTLY_READ, Watched, stored_as
from scheduler.snapshot.values import dig

_ANNOTATIONS = frozenset(
    (
        *(field.encode_name for field in msgspec.structs.fields(wire_storage.Annotations)),
        *(field.encode_name for field in msgspec.structs.fields(wire.GangAnnotations)),
        *managers.ANNOTATIONS,
        wire_devices.EXTENDED_CLAIM,
        "kubernetes.io/config.mirror",
        "storageclass.kubernetes.io/is-default-class",
        "storageclass.beta.kubernetes.io/is-default-class",
    )
)


def _is_read(annotation: str) -> bool:
    prefix, slash, _ = annotation.partition("/")
    return (
        annotation in _ANNOTATIONS
        or annotation in LISTED_ANNOTATIONS
        or (bool(slash) and prefix.rpartition(".")[2] == "berth")
    )


def _is_informative(condition: Any) -> bool:
    """Return whether a pod's condition says more than a kubelet's routine steps do."""
    return bool(condition.reason) or bytes(condition.type or b"") in (b'"PodScheduled"', b'"Ready"')


def _condition(name: str, kept: str) -> FieldMask:
    """Return a mask that keeps some fields of the status's condition of one type."""
    written = msgspec.json.encode(name)
    conditions = each(fields(kept), lambda condition: bytes(condition.type or b"") == written)
    return fields(status=fields(conditions=conditions))


_TEMPLATE_METADATA = fields("name labels", annotations=keys(_is_read))
_METADATA = union(
    read_by(wire.ObjectMeta),
    _TEMPLATE_METADATA,
    fields("generateName", ownerReferences=each(fields("uid"))),
)
_CLAIM_SPEC = union(read_by(wire_storage.ClaimSpec), fields("resources"))
_CLAIM_TEMPLATE = fields(metadata=_TEMPLATE_METADATA, spec=_CLAIM_SPEC)
_MOUNTS = each(fields(), lambda mount: bool(mount.bindMountOptions))
_CONTAINERS = each(fields("resources", ports=each(fields("containerPort")), volumeMounts=_MOUNTS))
_DEBUGGERS = each(fields(volumeMounts=_MOUNTS), lambda container: bool(container.volumeMounts))
_POD_SPEC = union(
    read_by(wire.PodSpec),
    fields(
        "affinity tolerations topologySpreadConstraints resources resourceClaims workloadRef "
        "schedulingGroup runtimeClassName hostNetwork restartPolicy terminationGracePeriodSeconds "
        "activeDeadlineSeconds serviceAccountName",
        containers=_CONTAINERS,
        initContainers=_CONTAINERS,
        ephemeralContainers=_DEBUGGERS,
        # Every volume keeps its name and place, since a patch may address one by its index.
        volumes=each(fields(ephemeral=fields(volumeClaimTemplate=_CLAIM_TEMPLATE))),
    ),
)
_TEMPLATE = fields(metadata=_TEMPLATE_METADATA, spec=_POD_SPEC)
_REPLICATED = fields(spec=fields("replicas selector", template=_TEMPLATE))
# Without the message, in which a webhook may quote a pod's environment or command.
_REPLICA_FAILURE = _condition("ReplicaFailure", "type status reason")
_JOB_SPEC = fields(
    "parallelism completions completionMode suspend selector manualSelector podReplacementPolicy "
    "scheduling",
    template=_TEMPLATE,
)
_JOB_TEMPLATE = fields(metadata=_TEMPLATE_METADATA, spec=_JOB_SPEC)
_STATEFUL = "ordinals podManagementPolicy serviceName updateStrategy"
_DEVICE_STATUS = union(
    read_by(wire_devices.DeviceReference), fields(conditions=each(fields("type status")))
)
_ALLOCATION = union(
    read_by(wire_devices.Allocation), fields(devices=fields(results=each(fields("tolerations"))))
)
_CLAIM_STATUS = fields("reservedFor", allocation=_ALLOCATION, devices=each(_DEVICE_STATUS))
#: Where a driver's opaque configuration is, in a spec that is otherwise kept whole.
_CONFIG_HOLDERS = {
    "ResourceClaim": ("spec", "devices"),
    "ResourceClaimTemplate": ("spec", "spec", "devices"),
}

#: What is kept beside the metadata, by kind.
_MASKS: dict[str, tuple[FieldMask, ...]] = {
    "Node": (
        read_by(wire.Node),
        fields(spec=fields("taints"), status=fields("capacity")),
        _condition("Ready", "type status"),
    ),
    "Pod": (
        read_by(wire.Pod),
        fields(spec=_POD_SPEC, status=fields(conditions=each(fields(), _is_informative))),
    ),
    "Service": (read_by(wire.SelectsByLabelSet),),
    "ReplicationController": (read_by(wire.SelectsByLabelSet), _REPLICATED, _REPLICA_FAILURE),
    "ReplicaSet": (read_by(wire.SelectsByLabelSelector), _REPLICATED, _REPLICA_FAILURE),
    "StatefulSet": (
        read_by(wire.SelectsByLabelSelector),
        _REPLICATED,
        fields(spec=fields(_STATEFUL, volumeClaimTemplates=each(_CLAIM_TEMPLATE))),
    ),
    "Deployment": (_REPLICATED, fields(spec=fields("strategy paused"))),
    "DaemonSet": (fields(spec=fields("selector updateStrategy", template=_TEMPLATE)),),
    "Job": (read_by(jobs.WireJob), fields(spec=_JOB_SPEC)),
    "CronJob": (fields(spec=fields("schedule suspend", jobTemplate=_JOB_TEMPLATE)),),
    "PodDisruptionBudget": (
        read_by(wire.PodDisruptionBudget),
        fields(
            spec=fields("minAvailable maxUnavailable unhealthyPodEvictionPolicy"),
            status=fields("currentHealthy desiredHealthy expectedPods"),
        ),
    ),
    "PodGroup": (fields(spec=read_by(coscheduling.GroupSpec)),),
    # A field that Berth does not know holds the gang by its name, so these specs stay whole.
    VOLCANO_GROUP.key: (fields("spec", status=fields("phase")),),
    NATIVE_GROUP.key: (fields("spec"),),
    QUEUES.key: (fields("spec"),),
    "PersistentVolumeClaim": (read_by(wire_storage.PersistentVolumeClaim),),
    "PersistentVolume": (read_by(wire_storage.PersistentVolume),),
    "StorageClass": (read_by(wire_storage.StorageClass),),
    "CSINode": (read_by(wire_storage.CSINode),),
    "CSIDriver": (read_by(wire_storage.CSIDriver),),
    "CSIStorageCapacity": (read_by(wire_storage.CSIStorageCapacity),),
    "VolumeAttachment": (read_by(wire_storage.VolumeAttachment),),
    # A field that Berth does not know makes a claim or a pool unusable, so these specs stay whole.
    "ResourceClaim": (fields("spec", metadata=fields("finalizers"), status=_CLAIM_STATUS),),
    "ResourceClaimTemplate": (fields(spec=fields("spec")),),
    "ResourceSlice": (fields("spec"),),
    "DeviceClass": (fields(spec=fields("selectors extendedResourceName")),),
    "DeviceTaintRule": (fields("spec"),),
    "PriorityClass": (fields("value globalDefault preemptionPolicy"),),
    "RuntimeClass": (fields("handler overhead scheduling"),),
    "LimitRange": (fields("spec"),),
    "ResourceQuota": (fields("spec", status=fields("used")),),
    "HorizontalPodAutoscaler": (
        fields(spec=fields("minReplicas", scaleTargetRef=fields("kind name"))),
    ),
    "Lease": (
        fields(spec=fields("holderIdentity leaseDurationSeconds leaseTransitions renewTime")),
    ),
}


@cache
def _decoder(kind: str) -> "msgspec.json.Decoder[Any]":
    metadata = _METADATA if kind in LISTED and kind not in PARTLY_READ else fields("name namespace")
    return decoder(union(fields("apiVersion kind", metadata=metadata), *_MASKS.get(kind, ())))


def prune(kind: str, data: bytes | msgspec.Raw, watched: Watched = ()) -> bytes:
    """Return the object with only what Berth or a `watched` kind reads, or raise ValueError.

    The result names its kind, which an item of an API's list does not.
    """
    theirs = [one for one in watched if stored_as(one) == kind]
    cut, listed = _decoder(kind).decode(data), LISTED.get(kind) or theirs[0]
    cut.kind = listed.name
    if not (kind == NATIVE_GROUP.key and cut.apiVersion):  # Its versions differ in form.
        cut.apiVersion = listed.api_version
    pruned = msgspec.json.encode(cut)
    if kind in _CONFIG_HOLDERS and b'"config"' in pruned:
        pruned = _without_config(pruned, _CONFIG_HOLDERS[kind])
    if theirs:
        kept, whole = msgspec.json.decode(pruned), msgspec.json.decode(data)
        for one in (one for one in theirs if one.field in whole):
            read = {one.field: declared(whole[one.field], _type_info(one.spec))}
            kept = _joined(kept, read, whole)
        pruned = msgspec.json.encode(kept)
    if installed.may_be_berth(pruned):
        # Berth's own flags are part of its configuration, and would go with the arguments.
        return installed.with_flags_of(data, pruned)
    return pruned


def _without_config(data: bytes, path: tuple[str, ...]) -> bytes:
    """Return a claim or a template without what is only passed on to drivers, and may be secret."""
    document = msgspec.json.decode(data)
    if isinstance(holder := dig(document, *path), dict):
        holder.pop("config", None)
    return msgspec.json.encode(document)


_type_info: Callable[[Any], msgspec.inspect.Type] = cache(msgspec.inspect.type_info)


def _joined(one: Any, other: Any, whole: Any) -> Any:
    """Return all that either of two cuts of a value has kept."""
    if isinstance(one, dict) and isinstance(other, dict):
        both = {key: _joined(one[key], other[key], whole[key]) for key in one.keys() & other.keys()}
        return one | other | both
    if isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        return list(map(_joined, one, other, whole))
    return whole  # A list from which Berth picks items does not line up with the other.
