"""Terse builders of storage manifests, in the manner of `manifests`."""

from testkit import manifests as m
from testkit.manifests import build_manifest, without_nones

STORAGE = "storage.k8s.io/v1"
DRIVER = "csi.example.com"
NO_PROVISIONER = "kubernetes.io/no-provisioner"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
MIGRATED_PLUGINS = "storage.alpha.kubernetes.io/migrated-plugins"


def storage_class(name="local", provisioner=NO_PROVISIONER, *, waits=True, zones=None):
    allowed = zones and [{"matchLabelExpressions": [{"key": m.ZONE, "values": list(zones)}]}]
    mode = "WaitForFirstConsumer" if waits else "Immediate"
    fields = {"provisioner": provisioner, "volumeBindingMode": mode, "allowedTopologies": allowed}
    return build_manifest(STORAGE, "StorageClass", name, **fields)


def claim(
    name, storage_class="local", *, size="1Gi", modes=("ReadWriteOnce",), volume=None, node=None,
    namespace="default", phase=None, metadata=None, **spec,
):  # fmt: skip
    """With `volume=` it is bound, and with `node=` it is being provisioned there."""
    spec = {
        "storageClassName": storage_class,
        "accessModes": list(modes),
        "resources": {"requests": {"storage": size}},
        "volumeName": volume,
        **spec,
    }
    manifest = build_manifest(
        "v1",
        "PersistentVolumeClaim",
        name,
        namespace,
        spec=without_nones(spec),
        status=_status(phase),
    )
    annotations = without_nones({SELECTED_NODE: node, BIND_COMPLETED: volume and "yes"})
    manifest["metadata"] |= {"annotations": annotations, **(metadata or {})}
    return manifest


def volume(
    name, storage_class="local", *, size="1Gi", modes=("ReadWriteOnce",), node=None, zone=None,
    claim=None, source=None, labels=None, phase="Available", metadata=None, **spec,
):  # fmt: skip
    """A CSI volume unless `source` says otherwise. With `claim=` it is set aside for that name."""
    places = without_nones({m.HOSTNAME: node, m.ZONE: zone})
    term = {"matchExpressions": [m.expression(key, "In", value) for key, value in places.items()]}
    spec = {
        "storageClassName": storage_class,
        "accessModes": list(modes),
        "capacity": {"storage": size},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}} if places else None,
        "claimRef": claim and {"namespace": "default", "name": claim},
        **(source or {"csi": {"driver": DRIVER, "volumeHandle": name}}),
        **spec,
    }
    manifest = build_manifest(
        "v1",
        "PersistentVolume",
        name,
        None,
        labels,
        spec=without_nones(spec),
        status=_status(phase),
    )
    manifest["metadata"] |= metadata or {}
    return manifest


def bound_pair(name, *, modes=("ReadWriteOnce",), **fields):
    """A claim and its volume, `pv-NAME`. Keywords are `volume`'s."""
    return (
        claim(name, modes=modes, volume=f"pv-{name}"),
        volume(f"pv-{name}", modes=modes, claim=name, phase="Bound", **fields),
    )


def csi_node(name, limit=None, *, driver=DRIVER, migrated=None):
    entry = {"name": driver, "nodeID": name}
    entry |= {} if limit is None else {"allocatable": {"count": limit}}
    manifest = build_manifest(STORAGE, "CSINode", name, spec={"drivers": [entry]})
    manifest["metadata"]["annotations"] = without_nones({MIGRATED_PLUGINS: migrated})
    return manifest


def csi_driver(name=DRIVER, *, reports_capacity=True):
    return build_manifest(STORAGE, "CSIDriver", name, spec={"storageCapacity": reports_capacity})


def capacity(name, storage_class, size, topology, **fields):
    """`topology` holds node labels."""
    return build_manifest(
        STORAGE,
        "CSIStorageCapacity",
        name,
        "default",
        storageClassName=storage_class,
        capacity=size,
        nodeTopology=None if topology is None else {"matchLabels": topology},
        **fields,
    )


def attachment(volume, node, driver=DRIVER):
    spec = {"attacher": driver, "nodeName": node, "source": {"persistentVolumeName": volume}}
    return build_manifest(STORAGE, "VolumeAttachment", f"{volume}-{node}", spec=spec)


def mounts(*sources):
    """A pod's `volumes`, named `v0` and so on. A string stands for the claim of that name."""
    return [
        {"name": f"v{index}"}
        | ({"persistentVolumeClaim": {"claimName": each}} if isinstance(each, str) else each)
        for index, each in enumerate(sources)
    ]


def ephemeral(storage_class="local", **fields):
    return {
        "ephemeral": {"volumeClaimTemplate": {"spec": claim("", storage_class, **fields)["spec"]}}
    }


def pod(name, *sources, **fields):
    return m.pod(name, volumes=mounts(*sources), **fields)


def _status(phase):
    return phase and {"phase": phase}
