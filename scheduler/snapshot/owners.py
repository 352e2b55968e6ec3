"""Which workload a pod belongs to, also where a file leaves out the objects between them."""

from scheduler.snapshot.objects import Ref, Snapshot

TEMPLATE_HASH = "pod-template-hash"
REVISION_LABELS = (TEMPLATE_HASH, "controller-revision-hash")


def topmost(snapshot: Snapshot, controller: Ref, template_hash: str | None) -> Ref:
    """Return the workload at the top of a pod's chain of controllers.

    A ReplicaSet that is missing still tells its Deployment, by its name and the pod's hash.
    """
    if manifest := snapshot.get(controller):
        top = snapshot.owner_of(manifest)
        return top.controller or top.ref
    name, _, suffix = controller.name.rpartition("-")
    deployment = Ref("Deployment", controller.namespace, name)
    if controller.kind == "ReplicaSet" and (suffix == template_hash or snapshot.get(deployment)):
        return deployment
    return controller
