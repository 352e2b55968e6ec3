"""What groups pods or adds to them: namespaces, Services, controllers and RuntimeClasses."""

from testkit.generate import vocabulary as v

CONTROLLERS = {"ReplicationController": "v1", "ReplicaSet": "apps/v1", "StatefulSet": "apps/v1"}


def namespace(dice, name):
    metadata = {"name": name, "labels": namespace_labels(dice, name)}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}


def namespace_labels(dice, name):
    return v.draw(dice, v.NAMESPACE_LABELS) | {"kubernetes.io/metadata.name": name}


def runtime_class(name):
    return {
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": {"name": name},
        "handler": name,
        "overhead": {"podFixed": v.RUNTIME_CLASSES[name]},
    }


def label_set(dice):
    keys = dice.some(v.POD_LABELS, 1, 2 if dice.chance(0.3) else 1)
    return {key: dice.pick(v.POD_LABELS[key][0]) for key in keys}


def service(dice, namespace, name):
    spec = {"clusterIP": "None", "ipFamilyPolicy": "SingleStack"}
    if not dice.chance(0.1):
        spec["selector"] = label_set(dice)
    metadata = {"namespace": namespace, "name": name}
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}


def controller(dice, kind, namespace, name):
    labels = label_set(dice)
    selector = labels if kind == "ReplicationController" else _selector_for(dice, labels)
    template = {
        "metadata": {"labels": labels},
        "spec": {"containers": [{"name": "main", "image": "web:1"}]},
    }
    return {
        "apiVersion": CONTROLLERS[kind],
        "kind": kind,
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"replicas": 0, "selector": selector, "template": template},
    }


def reference(dice, owner):
    """An owner reference. Some have a flaw for which the default spread passes them over."""
    flaws = ({"controller": False}, {"apiVersion": "example.com/v1"}, {"name": "no-such-owner"})
    return {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner["metadata"]["name"],
        "uid": "uid-of-owner",
        "controller": True,
    } | (dice.pick(flaws) if dice.chance(0.15) else {})


def _selector_for(dice, labels):
    if dice.chance(0.5):
        return {"matchLabels": labels}

    def satisfied(key):
        others = [value for value in v.POD_LABELS[key][0] if value != labels.get(key)]
        excluding = {"operator": "NotIn", "values": [dice.pick(others)]}
        if key not in labels:
            return {"key": key} | dice.pick((excluding, {"operator": "DoesNotExist"}))
        including = {"operator": "In", "values": [labels[key], dice.pick(others)]}
        return {"key": key} | dice.pick((including, excluding, {"operator": "Exists"}))

    return {"matchExpressions": [satisfied(key) for key in dice.some(v.POD_LABELS, 1, 2)]}
