"""Small clusters for the audit's tests, and a way to audit them."""

import json
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from scheduler.audit.run import Scope, audit
from scheduler.config.load import parse_configuration
from scheduler.manifests.files import read_cluster, read_manifests
from scheduler.snapshot.view import Policy
from testkit import manifests as m

NOW = datetime(2027, 3, 1, 12, tzinfo=UTC)
CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
BATCH = m.taint("dedicated", "batch")
FOR_BATCH = m.toleration("dedicated", "batch", "NoSchedule")
IN_BATCH = {"dedicated": "batch"}


def general(zones="abc", **fields):
    """Node `a1` is the first of zone `a`."""
    return [m.node(f"{z}{zones[: i + 1].count(z)}", zone=z, **fields) for i, z in enumerate(zones)]


def batch_pool(count=2, *, labels=IN_BATCH, taints=(BATCH,), **fields):
    names = (f"batch{number + 1}" for number in range(count))
    return [m.node(name, zone="a", labels=labels, taints=list(taints), **fields) for name in names]


def gpu_pool(**fields):
    return [m.node(name, zone="a", gpu=4, **fields) for name in ("gpu1", "gpu2")]


def control_plane():
    return m.node("control", labels={CONTROL_PLANE: ""}, taints=[m.taint(CONTROL_PLANE)])


def annotated(manifest, annotations):
    return manifest | {"metadata": manifest["metadata"] | {"annotations": annotations}}


def running(name, nodes, *, replicas=None, revisions=None, created=None, **template):
    """A Deployment with its ReplicaSets, and a pod on each node. None stands for a Pending pod."""
    owner = m.deployment(name, len(nodes) if replicas is None else replicas, **template)
    objects, sets = [owner], {}
    for index, (node, revision) in enumerate(
        zip(nodes, revisions or "1" * len(nodes), strict=True)
    ):
        fields = template | {"labels": {"app": name, "pod-template-hash": revision}}
        if revision not in sets:
            sets[revision] = m.replica_set(f"{name}-{revision}", **fields)
            sets[revision]["metadata"] |= m.owned_by(owner)
        metadata = m.owned_by(sets[revision])
        if created:
            metadata["creationTimestamp"] = created.strftime("%Y-%m-%dT%H:%M:%SZ")
        objects.append(m.pod(f"{name}-{revision}-{index}", node=node, metadata=metadata, **fields))
    return [*objects, *sets.values()]


def write(path, objects):
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": _flat(objects)}))
    return path


def report(*cluster, files=None, **scope):
    """Arguments are manifests, or lists of them."""
    with tempfile.TemporaryDirectory() as directory:
        snapshot = read_cluster([write(Path(directory, "cluster.json"), cluster)])
        files = files and read_manifests([write(Path(directory, "files.json"), files)])
    policy = Policy(parse_configuration(), "defaults")
    return audit(snapshot, policy, Scope(files, **scope), now=NOW.timestamp())


def found(*cluster, **options):
    """Each finding as a line that starts with its id."""
    return [f"{f.id}: {f.about} {f.message}" for f in report(*cluster, **options).findings]


def ids(*cluster, **options):
    return [finding.id for finding in report(*cluster, **options).findings]


def _flat(objects):
    return [each for item in objects for each in (item if isinstance(item, list) else [item])]
