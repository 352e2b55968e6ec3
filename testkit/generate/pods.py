"""Pods."""

from testkit.generate import containers, node_rules, pod_rules, workloads
from testkit.generate import vocabulary as v


def pod(dice, name, node_names, controllers, *, placed):
    """A pod with no node or scheduler yet. Many are replicas of an earlier one."""
    topic = "placed pod" if placed else "pod"
    template = dice.recurring(topic, lambda: _template(dice, node_names, controllers, placed), 0.3)
    if dice.chance(0.1):
        # The same spec means something else among other pods.
        template["metadata"]["namespace"] = dice.weighted(v.NAMESPACES)
    template["metadata"] |= {"name": name, "uid": f"uid-{name}"}
    return {"apiVersion": "v1", "kind": "Pod", **template}


def _template(dice, node_names, controllers, placed):
    metadata = _metadata(dice, controllers)
    labels = metadata["labels"]
    spec = containers.workload(dice)
    if dice.chance(0.5):
        spec["tolerations"] = node_rules.tolerations(dice)
    if dice.chance(0.1):
        spec["nodeSelector"] = node_rules.node_selector(dice)
    if dice.chance(0.35):
        spec["topologySpreadConstraints"] = pod_rules.spread_constraints(dice, labels)
    affinity = {}
    if dice.chance(0.4):
        affinity["nodeAffinity"] = node_rules.node_affinity(dice, node_names)
    if dice.chance(0.25):
        affinity["podAffinity"] = pod_rules.pod_affinity(dice, labels, 0.5)
    if dice.chance(0.25):
        # A few placed pods that forbid whole zones would leave nothing to score.
        affinity["podAntiAffinity"] = pod_rules.pod_affinity(dice, labels, 0.4 if placed else 0.6)
    if affinity:
        spec["affinity"] = affinity
    return {"metadata": metadata, "spec": spec}


def _metadata(dice, controllers):
    metadata = {"namespace": dice.weighted(v.NAMESPACES), "labels": v.draw(dice, v.POD_LABELS)}
    if controllers and dice.chance(0.45):
        owner = dice.pick(controllers)
        metadata["namespace"] = owner["metadata"]["namespace"]
        metadata["ownerReferences"] = [workloads.reference(dice, owner)]
        # Nothing makes a pod match its controller's selector.
        if dice.chance(0.7):
            metadata["labels"] |= owner["spec"]["template"]["metadata"]["labels"]
    return metadata
