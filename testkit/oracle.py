"""The hard rules once more: slow, literal, over raw manifests, and sharing no code with Berth."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace

from kubernetes.utils import parse_quantity

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@dataclass
class Oracle:
    """`pods` are those that hold room on a node. All three map a key to a manifest."""

    nodes: dict = field(default_factory=dict)
    pods: dict = field(default_factory=dict)
    namespaces: dict = field(default_factory=dict)

    def without(self, uids):
        return replace(self, pods={uid: pod for uid, pod in self.pods.items() if uid not in uids})

    def feasible(self, pod):
        return sorted(
            name for name in self.nodes if next(self.broken_rules(pod, name), None) is None
        )

    def broken_rules(self, pod, node_name):
        """Yield what forbids putting the pod on that node now."""
        node = self.nodes[node_name]
        cordon = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
        if node.get("spec", {}).get("unschedulable") and not tolerates(pod, cordon):
            yield "cordon"
        if repelled(pod, node):
            yield "taints"
        if not selects(pod, node):
            yield "node affinity"
        neighbours = [p for p in self.pods.values() if p["spec"]["nodeName"] == node_name]
        if any(clash(a, b) for p in neighbours for a in ports(p) for b in ports(pod)):
            yield "ports"
        used = sum(map(requests, neighbours), Counter())
        for name, amount in requests(pod).items():
            offered = units(name, node.get("status", {}).get("allocatable", {}).get(name, 0))
            if used[name] + amount > offered:
                yield f"insufficient {name}"
        if not self._spread_holds(pod, node):
            yield "spread"
        if not self._affinity_holds(pod, node):
            yield "pod affinity"
        if not self._anti_affinity_holds(pod, node):
            yield "pod anti-affinity"

    def _placed(self):
        for pod in self.pods.values():
            if node := self.nodes.get(pod["spec"]["nodeName"]):
                yield pod, node

    def _spread_holds(self, pod, node):
        rules = pod["spec"].get("topologySpreadConstraints", ())
        rules = [rule for rule in rules if rule["whenUnsatisfiable"] == "DoNotSchedule"]
        keys = {rule["topologyKey"] for rule in rules}
        for rule in rules:
            key, selector = rule["topologyKey"], spread_selector(rule, pod)
            if key not in labels(node):
                return False
            eligible = {
                name: labels(other)[key]
                for name, other in self.nodes.items()
                if keys <= labels(other).keys()
                and (rule.get("nodeAffinityPolicy") == "Ignore" or selects(pod, other))
                and (rule.get("nodeTaintsPolicy") != "Honor" or not repelled(pod, other))
            }
            counts = Counter(dict.fromkeys(eligible.values(), 0))
            counts.update(
                eligible[other["spec"]["nodeName"]]
                for other in self.pods.values()
                if other["spec"]["nodeName"] in eligible
                and namespace(other) == namespace(pod)
                and "deletionTimestamp" not in other["metadata"]
                and selector
                and matches(selector, labels(other))
            )
            fewest = min(counts.values()) if len(counts) >= rule.get("minDomains", 1) else 0
            if (
                counts[labels(node)[key]] + matches(selector, labels(pod)) - fewest
                > rule["maxSkew"]
            ):
                return False
        return True

    def _affinity_holds(self, pod, node):
        terms = required(pod, "podAffinity")
        keys = {term["topologyKey"] for term in terms}
        if not keys <= labels(node).keys():
            return False
        homes = [
            home
            for other, home in self._placed()
            if keys & labels(home).keys()
            and all(self._targets(term, pod, other, incoming=True) for term in terms)
        ]
        if not homes:
            return all(self._targets(term, pod, pod, incoming=True) for term in terms)
        return all(any(together(key, node, home) for home in homes) for key in keys)

    def _anti_affinity_holds(self, pod, node):
        return not any(
            together(term["topologyKey"], node, home)
            and self._targets(term, owner, target, incoming=owner is pod)
            for other, home in self._placed()
            for owner, target in ((pod, other), (other, pod))
            for term in required(owner, "podAntiAffinity")
        )

    def _targets(self, term, owner, target, *, incoming):
        by_label = expressions(term.get("namespaceSelector"))
        names = term.get("namespaces") or ([namespace(owner)] if by_label is None else [])
        in_scope = (
            namespace(target) in names
            or matches(by_label, labels(self.namespaces.get(namespace(target), {})))
            or (incoming and matches(by_label, {}))
        )
        return in_scope and matches(expressions(term.get("labelSelector")), labels(target))


def labels(manifest):
    return manifest.get("metadata", {}).get("labels", {})


def namespace(pod):
    return pod["metadata"]["namespace"]


def required(pod, kind):
    return pod["spec"].get("affinity", {}).get(kind, {}).get(REQUIRED, ())


def together(key, one, other):
    return key in labels(one) and labels(one)[key] == labels(other).get(key)


def expressions(selector):
    """A label selector as a list of expressions, or None for one that matches nothing."""
    if selector is None:
        return None
    pairs = selector.get("matchLabels", {}).items()
    plain = [{"key": key, "operator": "In", "values": [value]} for key, value in pairs]
    return plain + list(selector.get("matchExpressions", ()))


def spread_selector(rule, pod):
    selector = expressions(rule.get("labelSelector"))
    own = {
        key: value for key, value in labels(pod).items() if key in rule.get("matchLabelKeys", ())
    }
    return None if selector is None else selector + expressions({"matchLabels": own})


def matches(selector, found):
    return selector is not None and all(holds(e, found) for e in selector)


def holds(expression, found):
    value, values = found.get(expression["key"]), expression.get("values", ())
    operator = expression["operator"]
    if operator in ("In", "NotIn"):
        return (value in values) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    if not all(t and t.isdecimal() and int(t) < 2**63 for t in (value, values[0])):
        return False
    return int(value) > int(values[0]) if operator == "Gt" else int(value) < int(values[0])


def selects(pod, node):
    if not pod["spec"].get("nodeSelector", {}).items() <= labels(node).items():
        return False
    selector = pod["spec"].get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED)
    return selector is None or any(
        (term.get("matchExpressions") or term.get("matchFields"))
        and matches(term.get("matchExpressions", ()), labels(node))
        and matches(term.get("matchFields", ()), {"metadata.name": node["metadata"]["name"]})
        for term in selector["nodeSelectorTerms"]
    )


def tolerates(pod, taint):
    return any(
        t.get("key", "") in ("", taint["key"])
        and t.get("effect", "") in ("", taint["effect"])
        and (t.get("operator") == "Exists" or t.get("value", "") == taint.get("value", ""))
        for t in pod["spec"].get("tolerations", ())
    )


def repelled(pod, node):
    taints = node.get("spec", {}).get("taints", ())
    return any(t["effect"] != "PreferNoSchedule" and not tolerates(pod, t) for t in taints)


def long_running(pod):
    sidecars = [
        c for c in pod["spec"].get("initContainers", ()) if c.get("restartPolicy") == "Always"
    ]
    return sidecars + pod["spec"]["containers"]


def ports(pod):
    return [
        (port.get("protocol") or "TCP", port["hostPort"], port.get("hostIP") or "0.0.0.0")
        for container in long_running(pod)
        for port in container.get("ports", ())
        if port.get("hostPort")
    ]


def clash(one, other):
    return one[:2] == other[:2] and (one[2] == other[2] or "0.0.0.0" in (one[2], other[2]))


def milli(quantities):
    return Counter({name: math.ceil(parse_quantity(q) * 1000) for name, q in quantities.items()})


def units(name, quantity):
    return math.ceil(parse_quantity(quantity) * (1000 if name == "cpu" else 1))


def requests(pod):
    spec, status = pod["spec"], pod.get("status", {})
    reports = [*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ())]
    infeasible = any(c.get("reason") == "Infeasible" for c in status.get("conditions", ()))

    def asked(holder):
        return milli(holder.get("resources", {}).get("requests", {}))

    def held(container):
        for report in reports:
            if report["name"] == container["name"] and "resources" in report:
                granted = asked(report) | milli(report.get("allocatedResources", {}))
                return granted if infeasible else granted | asked(container)
        return asked(container)

    total = sum(map(held, long_running(pod)), Counter())
    sidecars = Counter()
    for container in spec.get("initContainers", ()):
        if container.get("restartPolicy") == "Always":
            sidecars += held(container)
        else:
            total |= sidecars + asked(container)
    total = Counter({**total, **asked(spec)}) + milli(spec.get("overhead", {}))
    rounded = {name: n if name == "cpu" else -(-n // 1000) for name, n in total.items()}
    return Counter(rounded, pods=1)
