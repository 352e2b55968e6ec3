"""Kubernetes' own gangs, of 1.36 and 1.37, on a real API server that has neither.

    with native_gangs.installed(cluster):
        native_gangs.serve(proxy, "v1alpha2")
        cluster.add(*map(native_gangs.storable, [native_group(...), in_native_group(...)]))
        ...  # run something with proxy.kubeconfig

A CRD in `scheduling.k8s.io` would answer 404. So the PodGroups are kept in another API group, which
the proxy renames, and a pod's `schedulingGroup` in an annotation, which the proxy merges in.
"""

from testkit import manifests as m
from testkit import pod_groups
from testkit.proxy import with_newer_fields

#: The minor version of Kubernetes that serves each API version.
MINORS = {"v1alpha2": 36, "v1beta1": 37}
_GROUP = "native.testkit.example"
_STORED_AS = f"{_GROUP}/v1"
#: What a `Cluster` calls the kind.
KIND = f"{_STORED_AS}/PodGroup"

_TEXT = {"type": "string"}
_CONDITION = {
    "type": "object",
    "required": ["type", "status", "reason", "message", "lastTransitionTime"],
    "properties": {
        "type": _TEXT,
        "status": _TEXT | {"enum": ["True", "False", "Unknown"]},
        "reason": _TEXT | {"pattern": "^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$"},
        "message": _TEXT | {"maxLength": 32768},
        "lastTransitionTime": _TEXT | {"format": "date-time"},
        "observedGeneration": {"type": "integer", "minimum": 0},
    },
}
_ANY = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_STATUS = _ANY | {"properties": {"conditions": {"type": "array", "items": _CONDITION}}}
_SCHEMA = {"type": "object", "properties": {"spec": _ANY, "status": _STATUS}}
_VERSION = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}}
CRD = m.build_manifest(
    "apiextensions.k8s.io/v1",
    "CustomResourceDefinition",
    f"podgroups.{_GROUP}",
    spec={
        "group": _GROUP,
        "scope": "Namespaced",
        "names": {"kind": "PodGroup", "plural": "podgroups"},
        "versions": [_VERSION | {"schema": {"openAPIV3Schema": _SCHEMA}}],
    },
)


def installed(cluster):
    return pod_groups.installed(cluster, CRD)


def serve(proxy, version):
    """Have the proxy pose as the release that has this version of the API."""
    proxy.pose_as(MINORS[version])
    proxy.rename(_STORED_AS, f"scheduling.k8s.io/{version}")


def storable(manifest):
    """Return a native PodGroup or its member as the real server takes it. Others stay the same."""
    if manifest["kind"] == "PodGroup" and manifest["apiVersion"].startswith("scheduling.k8s.io/"):
        return manifest | {"apiVersion": _STORED_AS}
    spec = dict(manifest.get("spec", {}))
    if group := spec.pop("schedulingGroup", None):
        return with_newer_fields(manifest | {"spec": spec}, spec={"schedulingGroup": group})
    return manifest
