"""Giving the running pods of a hand-written cluster the claims and devices that they would hold."""

from collections.abc import Iterator, Sequence

from scheduler.config.load import parse_configuration
from scheduler.model.errors import PluginError
from scheduler.model.pod import Pod, decode_pod
from scheduler.plugins.dynamic_resources import writes
from scheduler.plugins.dynamic_resources.choices import Choice, choose
from scheduler.plugins.dynamic_resources.claims import FINALIZER
from scheduler.plugins.dynamic_resources.demand import Demands
from scheduler.plugins.dynamic_resources.kinds import CLAIMS, DEVICE_KINDS
from scheduler.snapshot.claim_controller import TEMPLATE, claim_name, ungenerated
from scheduler.snapshot.objects import Json, Manifest, Ref, Snapshot
from scheduler.snapshot.values import dig, reference_to, stable_uid
from scheduler.snapshot.view import record_of


def give_devices(snapshot: Snapshot) -> Iterator[str]:
    """Complete the hand-written claims and pods, and yield a warning for each pod that has none."""
    if not any(snapshot.of_kind(kind.name) for kind in DEVICE_KINDS):
        return
    for claim in [each for each in snapshot.of_kind(CLAIMS.name) if each.ref in snapshot.by_hand]:
        _complete(claim, snapshot)
    demands = Demands(parse_configuration().new_cluster(lambda: 0.0))
    pods = [each for each in snapshot.of_kind("Pod") if each.ref in snapshot.by_hand]
    for kind in ("Node", *(kind.name for kind in DEVICE_KINDS)) if pods else ():
        for each in snapshot.of_kind(kind):
            demands.cluster.update(record_of(each))
    for manifest in pods:
        pod = decode_pod(manifest.data)
        row = demands.cluster.nodes.rows.get(pod.node_name)
        if row is None or not demands.table.concerns(pod):
            continue
        pod = _with_claims(manifest, pod, snapshot, demands)
        try:
            choices, problem = choose(demands, pod, row, {})
        except PluginError as error:
            choices, problem = [], str(error)
        else:
            problem = problem and f"{pod.node_name} lacks the devices that it asks for"
        if problem:
            yield f"{manifest} is taken to hold no devices: {problem}."
        else:
            _store([_held(each, pod, snapshot) for each in choices], snapshot, demands)


def _complete(manifest: Manifest, snapshot: Snapshot) -> None:
    """Give a claim its finalizer, and the UIDs of the pods that it names."""
    claim = manifest.load()
    if dig(claim, "status", "allocation"):
        claim["metadata"].setdefault("finalizers", [FINALIZER])
    owners = claim["metadata"].get("ownerReferences", ())
    for each in (*owners, *(dig(claim, "status", "reservedFor") or ())):
        ref = Ref("Pod", manifest.namespace, each.get("name", ""))
        pod = snapshot.get(ref) if each.get("kind", "Pod") == "Pod" else None
        if pod and (ref in snapshot.by_hand or not each.get("uid")):
            each["uid"] = pod.load()["metadata"]["uid"]
    snapshot.add(Manifest.of(claim, manifest.source))


def _with_claims(manifest: Manifest, pod: Pod, snapshot: Snapshot, demands: Demands) -> Pod:
    document = manifest.load()
    for entry in ungenerated(pod):
        ref = Ref(TEMPLATE, pod.namespace, entry.resource_claim_template_name)
        if template := snapshot.get(ref):
            name, spec = claim_name(pod, entry), dig(template.load(), "spec", "spec") or {}
            metadata = {"name": name, "ownerReferences": [reference_to(document)]}
            _store([_new({"metadata": metadata, "spec": spec}, pod)], snapshot, demands)
            statuses = document["status"].setdefault("resourceClaimStatuses", [])
            statuses.append({"name": entry.name, "resourceClaimName": name})
    snapshot.add(manifest := Manifest.of(document, manifest.source))
    return decode_pod(manifest.data)


def _held(choice: Choice, pod: Pod, snapshot: Snapshot) -> Json:
    """Return the claim of a choice, allocated and reserved for the pod."""
    if present := snapshot.get(Ref(CLAIMS.name, *choice.hold.claim)):
        claim = present.load()
    else:
        assert choice.extended
        claim = _new(dict(writes.create(pod, choice.extended).body), pod)
    claim["metadata"].setdefault("finalizers", [FINALIZER])
    status = claim.setdefault("status", {})
    status.setdefault("allocation", choice.hold.unwritten)
    if all(each.get("uid") != pod.uid for each in status.setdefault("reservedFor", [])):
        status["reservedFor"].append({"resource": "pods", "name": pod.name, "uid": pod.uid})
    return claim


def _new(claim: Json, pod: Pod) -> Json:
    uid = stable_uid(CLAIMS.name, pod.namespace, claim["metadata"]["name"])
    claim["metadata"] |= {"namespace": pod.namespace, "uid": uid}
    return {"apiVersion": CLAIMS.api_version, "kind": CLAIMS.name} | claim


def _store(claims: Sequence[Json], snapshot: Snapshot, demands: Demands) -> None:
    for manifest in map(Manifest.of, claims):
        snapshot.add(manifest)
        demands.cluster.update(record_of(manifest))
