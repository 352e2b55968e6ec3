"""A test's view of a real control plane."""

import contextlib
import subprocess
import time
from functools import partial

from scheduler.kube.client.errors import ApiError
from scheduler.sandbox import binaries
from scheduler.sandbox.client import Client
from scheduler.sandbox.control_plane import ADMIN

#: An older control plane serves only some of these, or none.
DEVICE_KINDS = (
    "ResourceClaimTemplate",
    "ResourceClaim",
    "ResourceSlice",
    "DeviceClass",
    "DeviceTaintRule",
)
# What `wipe` removes: owners before what they own, and namespaces last.
WIPED_KINDS = (
    "MutatingWebhookConfiguration",
    "ValidatingWebhookConfiguration",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingAdmissionPolicy",
    "Deployment",
    "StatefulSet",
    "DaemonSet",
    "CronJob",
    "Job",
    "ReplicaSet",
    "ReplicationController",
    "ControllerRevision",
    "Pod",
    "Node",
    "Service",
    "PodDisruptionBudget",
    "PersistentVolumeClaim",
    "PersistentVolume",
    "StorageClass",
    "CSINode",
    "CSIDriver",
    "CSIStorageCapacity",
    "VolumeAttachment",
    *DEVICE_KINDS,
    "PriorityClass",
    "RuntimeClass",
    "ResourceQuota",
    "LimitRange",
    "ConfigMap",
    "Secret",
    "ServiceAccount",
    "RoleBinding",
    "Role",
    "ClusterRoleBinding",
    "ClusterRole",
    "Lease",
    "Event",
    "Namespace",
)
_QUEUES_CRD = "CustomResourceDefinition", "queues.scheduler.berth"
_METADATA_ONLY = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}


def eventually(probe, timeout=60, interval=0.05):
    """Call `probe` until it returns something true, and return that.

    A failed assertion in it counts as "not yet", and the last one is raised at the deadline. A
    probe that only asserts must end with `return True`.
    """
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = probe()
            assert result, f"still {result!r} after {timeout} s"
        except AssertionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(interval)
        else:
            return result


def condition(manifest, type_):
    """An object's condition of that type, or an empty dict."""
    conditions = manifest.get("status", {}).get("conditions", ())
    return next((c for c in conditions if c["type"] == type_), {})


class Cluster(Client):
    """The administrator's client, with shorthands. `plane` is the ControlPlane behind it."""

    def __init__(self, plane):
        super().__init__(plane.url, plane.ca_file, plane.tokens[ADMIN])
        self.plane = plane
        self.kubeconfig = plane.kubeconfig
        self._processes = []

    def add(self, *manifests):
        return [eventually(partial(self._create_once_admitted, each)) for each in manifests]

    def _create_once_admitted(self, manifest):
        """Admission hears of a new PriorityClass a moment after it is stored."""
        try:
            return self.create(manifest)
        except ApiError as error:
            name = manifest.get("spec", {}).get("priorityClassName")
            if "no PriorityClass" in str(error) and self.find("PriorityClass", name):
                return None
            raise

    def bind(self, pod, node, namespace="default"):
        binding = {"metadata": {"name": pod}, "target": {"kind": "Node", "name": node}}
        self.request("POST", f"{self.path('Pod', pod, namespace)}/binding", binding)

    def node_of(self, pod, namespace="default"):
        """The node that a pod is bound to, or None."""
        return self.get("Pod", pod, namespace)["spec"].get("nodeName")

    def placements(self, labels="", namespace="default"):
        """The node, or None, of each pod that is not terminating."""
        return {
            pod["metadata"]["name"]: pod["spec"].get("nodeName")
            for pod in self.list("Pod", namespace, labels=labels)
            if "deletionTimestamp" not in pod["metadata"]
        }

    def events(self, name, namespace="default"):
        """The events about the object of that name, in their events.k8s.io form."""
        return self.list("events.k8s.io/v1/Event", namespace, fields=f"regarding.name={name}")

    def kubectl(self, *arguments):
        """Run kubectl, which must succeed, and return its output."""
        options = f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.plane.directory}/kubectl"
        command = [binaries.kubectl(self.plane.version), *options, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=180, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def spawn(self, name, command, env=None):
        """Start a process that is killed when the test ends."""
        self._processes.append(self.plane.spawn(name, command, env))
        return self._processes[-1]

    def reset(self):
        """Undo a test: end its processes, bring back the API server, and wipe."""
        while self._processes:
            self._processes.pop().kill()
        if "kube-apiserver" not in self.plane.components:
            self.plane.start_api_server()
        self.plane.check()
        self.wipe()

    def wipe(self):
        """Remove what Kubernetes did not create itself."""
        # Controllers may replace what goes, until they hear that its owner went too.
        dirty = served = [k for k in WIPED_KINDS if k not in DEVICE_KINDS or self.serves(k)]
        while dirty := [kind for kind in dirty if self._wipe_kind(kind)]:
            if "kube-controller-manager" in self.plane.components:
                dirty = served
        # Every release of the chart leaves it behind.
        with _unless_gone():
            self.delete(*_QUEUES_CRD)
        eventually(lambda: not self.find(*_QUEUES_CRD))

    def serves(self, kind):
        """Return whether the API server has that kind."""
        with _unless_gone():
            return bool(self.path(kind))
        return False

    def _wipe_kind(self, kind):
        listing = self.request("GET", self.path(kind, namespace=None), headers=_METADATA_ONLY)
        found = [item["metadata"] for item in listing["items"] or ()]
        doomed = [metadata for metadata in found if not _is_built_in(kind, metadata)]
        for metadata in doomed:
            with _unless_gone():
                self._remove(kind, metadata)
        return bool(doomed)

    def _remove(self, kind, metadata):
        name, namespace = metadata["name"], metadata.get("namespace")
        self.delete(kind, name, namespace, grace=0)
        if metadata.get("finalizers"):
            self.patch(kind, name, {"metadata": {"finalizers": None}}, namespace)
        if kind == "Namespace":
            finalized = {**self.get(kind, name), "spec": {"finalizers": []}}
            self.request("PUT", f"{self.path(kind, name)}/finalize", finalized)


@contextlib.contextmanager
def _unless_gone():
    """A controller may get there first; the next pass sees what a conflict left."""
    try:
        yield
    except ApiError as error:
        if error.status not in (404, 409):
            raise


def _is_built_in(kind, metadata):
    name, labels = metadata["name"], metadata.get("labels", {})
    if "kubernetes.io/bootstrapping" in labels or "apiserver.kubernetes.io/identity" in labels:
        return True
    permanent = ("default", "kube-system", "kube-public", "kube-node-lease")
    match kind:
        case "Namespace":
            return name in permanent
        case "PriorityClass":
            return name.startswith("system-")
        case "Service":
            return name == "kubernetes"
        case "ServiceAccount":
            return name == "default" and metadata["namespace"] in permanent
        case "ConfigMap":
            own = name.startswith(("kube-", "extension-apiserver-"))
            return own and metadata["namespace"] in permanent
    return False
