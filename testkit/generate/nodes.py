"""Nodes."""

from testkit.generate import vocabulary as v

# Each resource's amounts, and the share of nodes that have it.
_ALLOCATABLE = {
    "cpu": (("2", "3920m", "8", "15890m", "16", "64"), 0.97),
    "memory": (("4Gi", "7901234Ki", "16G", "32Gi", "64Gi", "2Ti"), 0.97),
    "pods": (("110",) * 8 + ("2", "4"), 0.98),
    v.STORAGE: (("10Gi", "95551679124"), 0.8),
    v.HUGEPAGES: (("0", "128Mi", "1Gi"), 0.6),
    v.GPU: (("0", "1", "4", "8"), 0.55),
    v.FPGA: (("2", "3"), 0.4),
    v.LICENCE: (("1", "10"), 0.4),
    v.BATTERY: (("2", "5"), 0.4),
}


def node(dice, name):
    resources = allocatable(dice)
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels(dice, name)},
        "spec": {"taints": taints(dice), "unschedulable": dice.chance(0.06)},
        "status": {"capacity": resources, "allocatable": resources, "images": images(dice)},
    }


def labels(dice, name):
    if dice.chance(0.05):
        return {}
    # Nothing makes the hostname label present, unique or equal to the node's name.
    hostname = dice.weighted({name: 20, "twin": 2, None: 1})
    return v.draw(dice, v.NODE_LABELS) | ({v.HOSTNAME: hostname} if hostname else {})


def taints(dice):
    if not dice.chance(0.4):
        return []
    slots = dice.several(lambda: (dice.pick(v.TAINT_KEYS), dice.weighted(v.TAINT_EFFECTS)), 4)
    return [
        {"key": key, "effect": effect, "value": dice.pick(v.TAINT_VALUES)}
        for key, effect in dict.fromkeys(slots)
    ]


def allocatable(dice):
    return dice.recurring("allocatable", lambda: v.draw(dice, _ALLOCATABLE), 0.3)


def images(dice):
    return [
        {"names": list(names), "sizeBytes": v.IMAGES[names]} for names in dice.some(v.IMAGES, 0, 3)
    ]
