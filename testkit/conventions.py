"""Builders for the gangs of Volcano and of Kubernetes itself, and for topology annotations."""

from testkit import manifests as m

RACK = "topology.kubernetes.io/rack"
REQUIRED = "kueue.x-k8s.io/podset-required-topology"
PREFERRED = "kueue.x-k8s.io/podset-preferred-topology"
VOLCANO_GROUP, TASK = "scheduling.k8s.io/group-name", "volcano.sh/task-spec"
JOB_SET, LWS = "jobset.sigs.k8s.io", "leaderworkerset.sigs.k8s.io"


def volcano_group(name, min_member, *, namespace="default", **spec):
    spec = {"minMember": min_member, **spec}
    return m.build_manifest(
        "scheduling.volcano.sh/v1beta1", "PodGroup", name, namespace, None, spec=spec
    )


def native_group(
    name, min_count, *, namespace="default", version="v1beta1", topology=None, whole=False, **spec
):
    """Return a PodGroup of 1.37, or with `v1alpha2` of 1.36. No `min_count` makes it `basic`."""
    spec["schedulingPolicy"] = {"gang": {"minCount": min_count}} if min_count else {"basic": {}}
    if topology:
        spec["schedulingConstraints"] = {"topology": [{"key": topology}]}
    if whole:
        spec["disruptionMode"] = "PodGroup" if version == "v1alpha2" else {"all": {}}
    return m.build_manifest(
        f"scheduling.k8s.io/{version}", "PodGroup", name, namespace, None, spec=spec
    )


def annotated(manifest, annotations):
    """Return the manifest with these annotations too."""
    metadata = manifest["metadata"]
    merged = metadata.get("annotations", {}) | annotations
    return manifest | {"metadata": metadata | {"annotations": merged}}


def in_volcano_group(pod, name, task=None):
    return annotated(pod, {VOLCANO_GROUP: name} | ({TASK: task} if task else {}))


def in_native_group(pod, name):
    return pod | {"spec": pod["spec"] | {"schedulingGroup": {"podGroupName": name}}}
