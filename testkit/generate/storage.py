"""Claims, volumes, and the objects that describe what storage can be had where."""

from testkit import volumes as build
from testkit.generate import vocabulary as v
from testkit.generate.changes import merged
from testkit.generate.node_rules import expression

REGION = "topology.kubernetes.io/region"
BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"
EBS_ZONE = "topology.ebs.csi.aws.com/zone"
ZONES = ("a", "b", "c")

_EBS, _GCE, _OTHER = "ebs.csi.aws.com", "pd.csi.storage.gke.io", "other.example.com"
#: Those that may have a CSIDriver.
DRIVERS = (build.DRIVER, _OTHER)
_IN_TREE = ("kubernetes.io/aws-ebs", "kubernetes.io/gce-pd")
#: Each class's provisioner. All but `eager` wait for a first consumer.
CLASSES = {
    "local": build.NO_PROVISIONER,
    "fast": build.DRIVER,
    "bulk": _OTHER,
    "legacy": "kubernetes.io/aws-ebs",
    "eager": build.DRIVER,
}
_WAITING_CLASSES = {"local": 4, "fast": 4, "bulk": 2, "legacy": 1}
_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
_VOLUME_LABELS = {"speed": (("high", "low"), 0.7)}
_ONCE, _MANY, EXCLUSIVE = "ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"
#: In bytes.
SIZES = range(1000, 1200)


def node_labels(dice):
    """Those that only volumes read."""
    labels = {REGION: (("north", "north", "south"), 0.7), BETA_ZONE: (ZONES, 0.15)}
    return v.draw(dice, labels | {EBS_ZONE: (ZONES, 0.6)})


def storage_class(dice, name):
    zones = dice.some(ZONES, 1, 2) if dice.chance(0.35) else None
    return build.storage_class(name, CLASSES[name], waits=name != "eager", zones=zones)


def csi_driver(dice, name):
    return build.csi_driver(name, reports_capacity=dice.chance(0.8))


def csi_node(dice, name):
    def entry(driver):
        limit = {"allocatable": {"count": dice.pick((0, 1, 1, 2, 2, 3, 5))}}
        return {"name": driver, "nodeID": name} | (limit if dice.chance(0.85) else {})

    manifest = build.csi_node(name, migrated=",".join(dice.some(_IN_TREE, 0, 2)) or None)
    manifest["spec"]["drivers"] = [entry(d) for d in (*DRIVERS, _EBS, _GCE) if dice.chance(0.8)]
    return manifest


def capacity(dice, name, node_names):
    places = ({v.ZONE: dice.pick(ZONES)}, {v.HOSTNAME: dice.pick(node_names)}, {}, None)
    topology = places[dice.weighted({0: 6, 1: 4, 2: 1, 3: 1})]
    size = str(dice.pick(SIZES)) if dice.chance(0.9) else None
    largest = {"maximumVolumeSize": str(dice.pick(SIZES))} if dice.chance(0.3) else {}
    return build.capacity(name, dice.pick(("fast", "fast", "bulk")), size, topology, **largest)


def attachment(dice, name, volume, node_name):
    driver = volume["spec"].get("csi", {}).get("driver", _EBS)
    attacher = dice.pick(DRIVERS) if dice.chance(0.1) else driver
    manifest = build.attachment(volume["metadata"]["name"], node_name, attacher)
    return merged(manifest, {"metadata": {"name": name}})


def claim(dice, namespace, name, sizes):
    """One that waits for a node. It may ask for exactly one of `sizes`."""
    size = dice.pick(sizes) if sizes and dice.chance(0.3) else dice.pick(SIZES[:150])
    modes = dice.weighted({(_ONCE,): 6, (_MANY,): 1, (_ONCE, _MANY): 0.5, (EXCLUSIVE,): 2.5})
    spec = _rare_traits(dice)
    if dice.chance(0.15):
        spec["selector"] = {"matchExpressions": [expression(dice, _VOLUME_LABELS)]}
    class_name = dice.weighted(_WAITING_CLASSES)
    manifest = build.claim(
        name, class_name, size=str(size), modes=modes, namespace=namespace, **spec
    )
    manifest["metadata"]["uid"] = f"uid-{name}"
    if dice.chance(0.06):
        manifest["metadata"]["annotations"][_BETA_CLASS] = class_name
        manifest["spec"]["storageClassName"] = "eager"
    return manifest


def volume(dice, name, size, node_names):
    """One that no claim has."""
    source, labels = _source(dice, name), v.draw(dice, _VOLUME_LABELS)
    if dice.chance(0.45):
        # The name of a GCE disk in several zones must give away a region.
        several = () if "gcePersistentDisk" in source else ("a__b", "b__c", "a____b")
        labels[dice.pick((v.ZONE, v.ZONE, BETA_ZONE))] = dice.pick((*ZONES, *several))
    if dice.chance(0.1):
        labels[REGION] = dice.pick(("north", "south"))
    manifest = build.volume(
        name,
        dice.weighted({"local": 6, "fast": 1, "bulk": 1}),
        size=str(size),
        modes=dice.weighted({(_ONCE,): 5, (_ONCE, _MANY): 3, (EXCLUSIVE,): 2}),
        source=source,
        labels=labels,
        phase=dice.weighted({"Available": 12, "Released": 1, "Pending": 1}),
        **(_rare_traits(dice) if "csi" in source else {}),
    )
    if terms := _volume_terms(dice, node_names):
        manifest["spec"]["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}
    return manifest


def set_aside(volume, claim, uid):
    """The volume, naming the claim and of its class. With no `uid`, it goes by the name alone."""
    metadata = claim["metadata"]
    class_name = metadata["annotations"].get(_BETA_CLASS, claim["spec"].get("storageClassName"))
    ref = {"namespace": metadata["namespace"], "name": metadata["name"], "uid": uid}
    return merged(volume, {"spec": {"claimRef": ref, "storageClassName": class_name}})


def is_local(volume):
    terms = volume["spec"].get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms", ())
    return any(e["key"] == v.HOSTNAME for term in terms for e in term.get("matchExpressions", ()))


def binding(volume_name):
    """The patch with which the volume controller finishes with a claim."""
    annotations = {build.BIND_COMPLETED: "yes"}
    return {"metadata": {"annotations": annotations}, "spec": {"volumeName": volume_name}}


def inline_disk(dice):
    name, shared = dice.pick(("one", "one", "two")), {"readOnly": dice.chance(0.4)}
    monitors = dice.some(("mon-1", "mon-2", "mon-3"), 1, 2)
    target = {"targetPortal": "storage.example:3260", "lun": dice.between(0, 1)}
    sources = {
        "gcePersistentDisk": {"pdName": name} | shared,
        "awsElasticBlockStore": {"volumeID": f"vol-{name}"} | shared,
        "iscsi": {"iqn": f"iqn.2001-04.com.example:{name}"} | target | shared,
        "rbd": {"monitors": monitors, "image": name} | shared,
        "csi": {"driver": build.DRIVER},
    }
    kind = dice.pick(sources)
    return {kind: sources[kind]}


def _rare_traits(dice):
    traits = {"volumeMode": (("Block",), 0.06), "volumeAttributesClassName": (("gold",), 0.04)}
    return v.draw(dice, traits)


def _source(dice, name):
    """Some share their disk with another volume, or with a pod that names it inline."""
    disk = dice.pick(("one", "two")) if dice.chance(0.2) else name
    kind = dice.weighted({"csi": 12, "awsElasticBlockStore": 3, "gcePersistentDisk": 1, "nfs": 1})
    sources = {
        "csi": {"driver": dice.weighted({build.DRIVER: 5, _OTHER: 1}), "volumeHandle": disk},
        "awsElasticBlockStore": {"volumeID": dice.pick(("", "aws://a/")) + f"vol-{disk}"},
        "gcePersistentDisk": {"pdName": disk},
        "nfs": {"server": "storage.example", "path": "/"},
    }
    return {kind: sources[kind]}


def _volume_terms(dice, node_names):
    def among(key, values):
        return {"matchExpressions": [{"key": key, "operator": "In", "values": values}]}

    match dice.weighted({"anywhere": 5, "node": 3, "zones": 3, "rules": 2, "field": 0.4}):
        case "node":
            return [among(v.HOSTNAME, [dice.pick(node_names)])]
        case "zones":
            return [among(v.ZONE, dice.some(ZONES, 1, 2))]
        case "rules":
            keys = (v.RACK, "disk")
            return dice.several(
                lambda: {"matchExpressions": [expression(dice, v.NODE_LABELS, keys)]}, 3
            )
        case "field":
            name = {"key": "metadata.name", "operator": "In", "values": [dice.pick(node_names)]}
            return [{"matchFields": [name]}]
    return []
