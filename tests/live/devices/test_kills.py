"""The leader is killed with each write of the protocol in flight, for a pod and a node apiece."""

from functools import partial
from itertools import product

from testkit import devices as d
from testkit import manifests as m
from testkit.berth import QUICK_LEASE, Berth, bound
from testkit.cluster import condition, eventually
from testkit.device_rig import asking
from testkit.proxy import Proxy
from tests.live.devices.claims import add_with_spaces
from tests.live.devices.history import History

CLAIM = "PATCH", "resourceclaims/{}[^/]*$"
STATUS = "PATCH", "resourceclaims/{}[^/]*/status$"
ALLOCATION = "PUT", STATUS[1]
BINDING = "POST", "pods/{}/binding$"
#: By a pod's name, the write that is in flight. A `refused` pod's first Binding is refused.
WRITES = {
    "named-finalizer": CLAIM,
    "named-allocation": ALLOCATION,
    "named-binding": BINDING,
    "named-refused-deallocation": STATUS,
    "shared-reservation": STATUS,
    "shared-refused-unreserve": STATUS,
    "extended-allocation": ALLOCATION,
    "extended-status": ("PATCH", "pods/{}/status$"),
    "extended-binding": BINDING,
    "extended-refused-finalizer": CLAIM,
    "extended-refused-delete": ("DELETE", CLAIM[1]),
    # Last, since its path does not tell whose it is.
    "extended-create": ("POST", "resourceclaims$"),
}
#: Namespaces, by when their writes land: never, before the next leader, or once it has decided.
LANDINGS = "never", "early", "late"
#: An allocation that lands after the next leader has begun, just before the write that voids it.
RACE = "named-race", "late"
RIVAL = {"labels": {"role": "rival"}, "priorityClassName": "polite"}


def on(name, namespace):
    """The keywords for a pod on the node of one case."""
    return {"namespace": namespace, "nodeSelector": {m.HOSTNAME: f"{namespace}-{name}"}}


def request_for(write, name, namespace):
    """The method and the path of one case's write."""
    return write[0], f"/namespaces/{namespace}/{write[1].format(name)}"


def stop_at_write(cluster, proxy, name, namespace):
    """Add a pod, and return the rule that is to keep its write from the API server."""
    where = partial(request_for, name=name, namespace=namespace)
    kind, place = name.partition("-")[0], on(name, namespace)
    if kind != "extended":
        # Those that give back take no JSON patch of their metadata.
        config = [d.opaque({"a": 1})] if "refused" in name else None
        add_with_spaces(cluster, d.claim(name, namespace=namespace, config=config))
    if kind == "shared":
        cluster.add(d.pod(f"with-{name}", name, **place))
        bound(cluster, f"with-{name}", namespace)
    if "refused" in name:
        proxy.answer(403, *where(BINDING))
        if kind == "shared":
            proxy.rewrite(bytes, *where(STATUS), times=1)
    rule = proxy.hold(*where(WRITES.get(name, ALLOCATION)))
    cluster.add(m.pod(name, gpu=1, **place) if kind == "extended" else d.pod(name, name, **place))
    return rule


def nodes_in_use(cluster):
    """Once every pod is bound or unschedulable, the nodes that have one."""
    pods = cluster.list("Pod", None)
    for pod in pods:
        verdict = condition(pod, "PodScheduled")
        assert pod["spec"].get("nodeName") or verdict.get("reason") == "Unschedulable", pod
    return {pod["spec"].get("nodeName") for pod in pods}


def delete_all(cluster, kind, labels=""):
    for namespace in LANDINGS:
        path = f"{cluster.path(kind, '', namespace)}?labelSelector={labels}"
        cluster.request("DELETE", path, {"gracePeriodSeconds": 0})


def test_no_device_is_doubled_or_leaked(live_cluster):
    cluster, cases = live_cluster, [RACE, *product(WRITES, LANDINGS)]
    nodes = {f"{namespace}-{name}" for name, namespace in cases}
    with Proxy(cluster.plane) as proxy:
        leader = Berth(cluster, kubeconfig=proxy.kubeconfig, config=QUICK_LEASE)
        polite = m.priority_class("polite", 1000, preemptionPolicy="Never")
        cluster.add(*map(m.namespace, LANDINGS), polite, *d.nvidia_classes())
        cluster.add(*map(m.node, nodes), *(d.gpu_slice(node, 1) for node in nodes))
        eventually(lambda: all(cluster.find("ServiceAccount", "default", n) for n in LANDINGS))
        history, held = History(cluster), {}
        leader.leading()
        successor = Berth(cluster, kubeconfig=proxy.kubeconfig, config=QUICK_LEASE)
        for name, namespace in cases:
            rule = held[name, namespace] = stop_at_write(cluster, proxy, name, namespace)
            eventually(lambda rule=rule: rule.hits, interval=0.01)

        leader.process.kill()

        voiding = proxy.hold(*request_for(CLAIM, *RACE))
        for name in WRITES:
            assert proxy.release(held[name, "early"]) in ([200], [201])
        # Each rival takes its node's one device, unless the next leader knows that to be taken.
        for name, namespace in cases:
            cluster.add(*asking(f"rival-{name}", **RIVAL, **on(name, namespace)))
        cluster.add(m.pod("plain"))
        bound(cluster, "plain")
        eventually(lambda: voiding.hits)
        assert (proxy.release(held[RACE]), proxy.release(voiding)) == ([200], [409])
        cluster.delete("Pod", "plain", grace=0)
        eventually(lambda: nodes_in_use(cluster) >= nodes, interval=0.3)
        for name in WRITES:
            proxy.release(held[name, "late"])

        delete_all(cluster, "Pod", "role=rival")
        eventually(lambda: nodes_in_use(cluster) == nodes, interval=0.3)
        history.check()
        delete_all(cluster, "Pod")
        eventually(lambda: not any(each["status"] for each in cluster.list("ResourceClaim", None)))
        delete_all(cluster, "ResourceClaim")
        eventually(lambda: not cluster.list("ResourceClaim", None))
        assert "Traceback" not in leader.log + successor.log
