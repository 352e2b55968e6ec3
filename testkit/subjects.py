"""Views and subjects straight from manifests, with no files between."""

from scheduler.config.load import parse_configuration
from scheduler.manifests.admission import Admission, as_created, stored
from scheduler.manifests.controllers import first_pod
from scheduler.snapshot.objects import Manifest, Ref, Snapshot
from scheduler.snapshot.subject import Subject
from scheduler.snapshot.view import ClusterView, Policy, pod_of


def view_of(*manifests):
    snapshot = Snapshot(stored(Manifest.of(each)) for each in manifests if each["kind"] != "Pod")
    admission = Admission(snapshot)
    for pod in (each for each in manifests if each["kind"] == "Pod"):
        snapshot.add(Manifest.of(admission.adopt(pod)))
    return ClusterView(snapshot, Policy(parse_configuration(), "the defaults"))


def subject_of(workload, view):
    """Of a pod or workload that has not been applied."""
    owner = Manifest.of(workload)
    [pod] = first_pod(owner, view.snapshot).pods
    return Subject(pod, pod_of(Admission(view.snapshot).admit(pod)), owner, applied=False)


def stored_subject(name, view):
    manifest = view.snapshot.get(Ref("Pod", "default", name))
    pod, owner = manifest.load(), view.snapshot.owner_of(manifest)
    return Subject(as_created(pod), pod_of(pod), owner, applied=True)
