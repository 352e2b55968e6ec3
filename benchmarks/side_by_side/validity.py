"""Whether a run's placements obey the hard rules, by the tests' slow and literal oracle."""

from collections import defaultdict

from benchmarks.side_by_side.scenarios import TIMED
from testkit import manifests as m
from testkit.cluster import condition
from testkit.device_oracle import DeviceOracle, allocation_faults, leaks, overuse, pod_faults
from testkit.oracle import Oracle, labels


def broken_rules(nodes, pods):
    """Each timed pod is judged as if it had come last, among the pods that its rules can see."""
    by_name = {node["metadata"]["name"]: node for node in nodes}
    one_a_zone = {labels(node)[m.ZONE]: node["metadata"]["name"] for node in nodes}.values()
    on_node, in_app, caches = defaultdict(list), defaultdict(list), []
    placed = [pod for pod in pods if pod["spec"].get("nodeName")]
    for pod in placed:
        on_node[pod["spec"]["nodeName"]].append(pod)
        (caches if "cache" in labels(pod) else in_app[labels(pod)["app"]]).append(pod)
    for pod in (pod for pod in placed if TIMED in labels(pod)):
        node, spec = pod["spec"]["nodeName"], pod["spec"]
        seen = [*on_node[node]]
        if "affinity" in spec or "topologySpreadConstraints" in spec:
            seen += [*in_app[labels(pod)["app"]], *caches]
        names = {node, *one_a_zone, *(other["spec"]["nodeName"] for other in seen)}
        rest = {other["metadata"]["uid"]: other for other in seen if other is not pod}
        oracle = Oracle({name: by_name[name] for name in names}, rest)
        for rule in oracle.broken_rules(pod, node):
            yield f"{pod['metadata']['name']} on {node}: {rule}"


def device_faults(scenario, pods, claims):
    """Return what is wrong with the bound pods' claims, each alone and all together."""
    claims = [claim | {"kind": "ResourceClaim"} for claim in claims]  # A list's items have none.
    oracle = DeviceOracle(*scenario.nodes, *scenario.devices, *claims)
    faults = overuse(oracle) + leaks(oracle)
    for pod in pods:
        node = pod["spec"]["nodeName"]
        faults += pod_faults(oracle, pod, node)
        for claim in oracle.claims(pod) or ():
            faults += allocation_faults(oracle, claim, node)
    return faults


def gpus_charged(queues):
    """Return the GPUs that each Queue's status shows, by its name."""
    used = {queue["metadata"]["name"]: queue.get("status", {}).get("used", ()) for queue in queues}
    return {name: sum(int(each.get(m.GPU, 0)) for each in quotas) for name, quotas in used.items()}


def others(pods):
    """Of the pods that are not timed, how many run, and how many are marked unschedulable."""
    untimed = [pod for pod in pods if TIMED not in labels(pod)]
    return (
        sum("nodeName" in pod["spec"] for pod in untimed),
        sum(condition(pod, "PodScheduled").get("reason") == "Unschedulable" for pod in untimed),
    )
