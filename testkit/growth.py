"""Objects with one list or map grown. The lists and maps are read off the decoders' own structs."""

import copy
import json
from typing import NamedTuple

import msgspec
from msgspec import inspect

from scheduler.model import jobs, wire
from scheduler.model.conventions import coscheduling, native, volcano
from scheduler.plugins.dynamic_resources import wire_devices
from scheduler.plugins.volumes import wire_storage
from testkit import manifests as m

#: What etcd stores of one object by default, and about the most that the API server accepts.
MOST_BYTES = 1_500_000


def _with_spec(spec):
    return msgspec.defstruct("Object", [("spec", spec)], bases=(wire.Object,), frozen=True)


STRUCTS = {
    "Pod": wire.Pod,
    "Node": wire.Node,
    "Namespace": wire.Object,
    "Service": wire.SelectsByLabelSet,
    "ReplicationController": wire.SelectsByLabelSet,
    "ReplicaSet": wire.SelectsByLabelSelector,
    "StatefulSet": wire.SelectsByLabelSelector,
    "PodDisruptionBudget": wire.PodDisruptionBudget,
    "PodGroup": _with_spec(coscheduling.GroupSpec),
    "PodGroup.scheduling.volcano.sh": _with_spec(volcano.GroupSpec),
    "PodGroup.scheduling.k8s.io": _with_spec(native.GroupSpec),
    "Job": jobs.WireJob,
    "PersistentVolumeClaim": wire_storage.PersistentVolumeClaim,
    "PersistentVolume": wire_storage.PersistentVolume,
    "StorageClass": wire_storage.StorageClass,
    "CSINode": wire_storage.CSINode,
    "CSIDriver": wire_storage.CSIDriver,
    "CSIStorageCapacity": wire_storage.CSIStorageCapacity,
    "VolumeAttachment": wire_storage.VolumeAttachment,
    # The API server limits every other list of these to a few dozen items.
    **dict.fromkeys(
        ("ResourceClaim", "ResourceSlice", "DeviceClass", "DeviceTaintRule"), wire_devices.Object
    ),
    # Its CRD limits all the rest.
    "Queue.scheduler.berth": wire.Object,
}

_QUANTITIES = ("requests", "overhead", "allocatable", "allocatedResources", "capacity")
_IGNORED = "DuringSchedulingIgnoredDuringExecution"
# They stand for the items in an object, and for each one's number.
_HERE, _SERIAL = "<items>", 99999


class Collection(NamedTuple):
    """A list or a map, by the fields that lead to it."""

    kind: str
    path: tuple[str, ...]

    def __str__(self):
        return ".".join((self.kind, *(name.removesuffix(_IGNORED) for name in self.path)))


def collections(kind):
    def walk(struct, path):
        for field in struct.fields:
            inner, here = _plain(field.type), (*path, field.encode_name)
            if isinstance(inner, inspect.CollectionType | inspect.DictType):
                yield Collection(kind, here)
                inner = _plain(getattr(inner, "item_type", None))
            if isinstance(inner, inspect.StructType):
                yield from walk(inner, here)

    return list(walk(inspect.type_info(STRUCTS[kind]), ()))


class Grower:
    """Grows one collection. The dice choose once how its items look, and no two are alike."""

    def __init__(self, collection, random):
        self._collection = collection
        self._operator = random.choice(["In", "NotIn", "Exists", "DoesNotExist"])
        self._own_topology = random.random() < 0.3
        self._everywhere = random.random() < 0.7
        self._aimed = random.random() < 0.7
        self._when = random.choice(["DoNotSchedule", "ScheduleAnyway"])
        self._source = random.choice(
            ["persistentVolumeClaim", "ephemeral", "awsElasticBlockStore", "iscsi"]
        )
        if "rbd" in collection.path:
            self._source = "rbd"

    def grown(self, manifest, count=None, tag="x"):
        """Return its JSON with `count` more items, or as many as fit. Tags tell copies apart."""
        manifest = parent = copy.deepcopy(manifest)
        manifest["metadata"]["uid"] = f"{manifest['metadata']['name']}-{tag}"
        shape = inspect.type_info(STRUCTS[self._collection.kind])
        *way, last = self._collection.path
        for name in way:
            shape = _field(shape, name)
            if isinstance(shape, inspect.CollectionType):
                shape = _plain(shape.item_type)
                parent[name] = parent.get(name) or [self._item(shape, name, tag, 1)]
                parent = parent[name][0]
            else:
                parent = parent.setdefault(name, self._item(shape, name, tag, 1))
        if last == "values" and "operator" in parent and "matchFields" not in way:
            parent["operator"] = "In" if self._operator in ("In", "Exists") else "NotIn"
        # One item is written out, and the others are copies of its text.
        shape, unique = _field(shape, last), f"{tag}{_SERIAL}"
        if isinstance(shape, inspect.DictType):
            parent[last] = parent.get(last, {}) | {_HERE: 0}
            gap, item = f'"{_HERE}":0', _compact(self._entry(last, unique))[1:-1]
        else:
            parent[last] = [*parent.get(last, ()), _HERE]
            gap = f'"{_HERE}"'
            item = _compact(self._item(_plain(shape.item_type), last, unique, _SERIAL))
        before, _, after = _compact(manifest).partition(gap)
        parts = item.split(str(_SERIAL))
        count = count or (MOST_BYTES - len(before) - len(after)) // (len(item) + 1)
        items = ",".join(str(serial).join(parts) for serial in range(2, count + 2))
        return f"{before}{items}{after}".encode()

    def _entry(self, name, unique):
        if name.endswith("Resources") or name in _QUANTITIES:
            return {f"x.io/{unique}": str(_SERIAL)}
        return {unique: "v"}

    def _item(self, shape, name, unique, serial):
        if not isinstance(shape, inspect.StructType):
            return serial if isinstance(shape, inspect.IntType) else unique
        item = {}
        for field in shape.fields:
            key, inner = field.encode_name, _plain(field.type)
            value = self._value(key, name, unique, serial)
            if value is None and (field.required or (name, key) == ("volumes", self._source)):
                value = self._item(inner, key, unique, serial)
            if value is not None:
                item[key] = value
        return item

    def _value(self, key, within, unique, serial):
        """A plausible value for a field, or None to leave it out."""
        if within == "matchFields":
            return {"key": "metadata.name", "operator": "NotIn", "values": [unique]}[key]
        if within == "tolerations":
            return {"key": unique, "operator": "Exists"}.get(key)
        if key == "labelSelector":
            # Aimed, it selects every pod that has an `app`, so no index can pass it over.
            aim = [m.expression("app", "Exists")] * self._aimed
            return {"matchExpressions": [*aim, self._expression(unique)]}
        if key == "matchExpressions" and within in ("nodeSelectorTerms", "preference"):
            return [self._expression(unique)]
        if key == "matchLabelExpressions":
            return [{"key": unique, "values": [unique]}]
        if key == "preference":
            return {"matchExpressions": [self._expression(unique)]}
        if key == "resources" and within.lower().endswith("containers"):
            return {"requests": {f"x.io/{unique}": "1"}} if self._aimed else None
        if (within, key) == ("volumes", "image"):
            return None
        if key in ("name", "claimName", "volumeID", "iqn", "image", "uid", "type", "status"):
            return unique
        return {
            **self._expression(unique),
            "topologyKey": unique if self._own_topology else m.HOSTNAME,
            "namespaceSelector": {} if self._everywhere else None,
            "whenUnsatisfiable": self._when,
            "restartPolicy": "Always" if self._aimed and within == "initContainers" else None,
            "effect": "PreferNoSchedule",
            "names": [unique],
            "hostPort": serial,
            "weight": 1,
            "maxSkew": 1,
        }.get(key)

    def _expression(self, unique):
        values = [unique] if self._operator in ("In", "NotIn") else []
        return m.expression(unique, self._operator, *values)


def _compact(value):
    return json.dumps(value, separators=(",", ":"))


def _field(struct, name):
    return next(_plain(field.type) for field in struct.fields if field.encode_name == name)


def _plain(shape):
    """Without the None of an optional field."""
    if isinstance(shape, inspect.UnionType):
        return next(each for each in shape.types if not isinstance(each, inspect.NoneType))
    return shape
