"""Small nodes, pods that soon fill them, and what decides which of those gives way."""

from testkit.generate import node_rules, nodes, pod_rules, storage
from testkit.generate import vocabulary as v
from testkit.generate.changes import merged

# Only victims of the lowest priority that there is can differ in number and not in sum.
_PLACED_PRIORITIES = {-(2**31): 4, -5: 3, 0: 5, 10: 1.5, 100: 1, 1000: 0.5}
_WAITING_PRIORITIES = {-5: 0.5, 0: 1, 10: 2, 100: 3, 1000: 5}
_MILLICORES = {500: 2, 1000: 5, 1500: 2, 2000: 1}


def node(dice, name):
    resources = _allocatable(dice)
    return merged(
        nodes.node(dice, name) | {"status": {"capacity": resources, "allocatable": resources}},
        {
            "metadata": {"labels": storage.node_labels(dice)},
            "spec": {} if dice.chance(0.2) else {"taints": [], "unschedulable": False},
        },
    )


def _allocatable(dice):
    amounts = {"cpu": (("4", "5", "6"), 1), "memory": (("8Gi", "16Gi"), 1)}
    return v.draw(dice, amounts | {"pods": (("110", "110", "5"), 1), v.GPU: (("2", "4"), 0.5)})


def pod(dice, name, node_names, *, placed, small):
    """A pod with no node, scheduler or volumes yet.

    Resources are filtered early, so a `small` one asks for none, and has few nodes to choose from.
    """
    labels = v.draw(dice, v.POD_LABELS)
    metadata = {"name": name, "uid": f"uid-{name}", "namespace": dice.weighted(v.NAMESPACES)}
    spec = {
        "priority": dice.weighted(_PLACED_PRIORITIES if placed else _WAITING_PRIORITIES),
        "containers": [_container(dice, placed, small)],
    }
    if dice.chance(0.08):
        spec["preemptionPolicy"] = "Never"
    if dice.chance(0.3):
        spec["tolerations"] = node_rules.tolerations(dice)
    if placed and dice.chance(0.03):
        owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "agent"}
        metadata["ownerReferences"] = [owner | {"controller": True}]
    if small and dice.chance(0.6):
        places = ({v.HOSTNAME: dice.pick(node_names)}, {v.ZONE: dice.pick(storage.ZONES)})
        spec["nodeSelector"] = dice.pick(places)
    if not placed and dice.chance(0.25):
        spec["topologySpreadConstraints"] = pod_rules.spread_constraints(dice, labels)
    shares = {"podAffinity": 0.08, "podAntiAffinity": 0.08 if placed else 0.3}
    spec["affinity"] = {
        kind: pod_rules.pod_affinity(dice, labels, 0.9)
        for kind, share in shares.items()
        if dice.chance(share)
    }
    metadata["labels"] = labels
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def millicores(pod):
    return int(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"].removesuffix("m"))


def host_ports(pod):
    return pod["spec"]["containers"][0]["ports"]


def budget(dice, namespace, name):
    shape = dice.weighted({"some": 10, "most": 3, "empty": 1, "null": 1})
    selectors = {
        "some": {"selector": pod_rules.label_selector(dice, v.POD_LABELS)},
        # It matches a pod without labels, which kube-scheduler nonetheless passes over.
        "most": {"selector": {"matchExpressions": [{"key": "rare", "operator": "DoesNotExist"}]}},
        "empty": {"selector": {}},
        "null": {},
    }
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"minAvailable": 1, **selectors[shape]},
    }


def budget_status(dice, pod_names):
    return {
        "observedGeneration": dice.weighted({1: 9, 0: 1}),
        "disruptionsAllowed": dice.weighted({0: 5, 1: 3, 2: 1}),
        "disruptedPods": dict.fromkeys(dice.some(pod_names, 0, 4), "2020-01-01T00:00:00Z"),
    }


def _container(dice, placed, small):
    cpu = dice.weighted(_MILLICORES) if placed else dice.pick((1000, 2000, 2500, 3000, 3500))
    requests = {"cpu": f"{cpu}m"} | v.draw(dice, {"memory": (("512Mi", "1Gi", "3Gi"), 0.6)})
    limits = v.draw(dice, {v.GPU: (("1", "1", "2"), 0.1)})
    if small:
        requests, limits = {}, {}
    ports = [{"containerPort": 80, "hostPort": 80}] if dice.chance(0.4 if placed else 0.15) else []
    resources = {"requests": requests | limits, "limits": limits}
    return {"name": "main", "image": "web:1", "resources": resources, "ports": ports}
