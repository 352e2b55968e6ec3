"""Device classes, pools of devices, and rules that taint them."""

from testkit import devices as d
from testkit import manifests as m
from testkit.generate import vocabulary as v

NIC = "nic.example.com"
#: A class of both drivers' devices, and one that serves `nvidia.com/gpu` as NVIDIA's does.
ANY, RIVAL = "any", "a100"
LINK_RESOURCE = "example.com/link"
#: An attribute that both drivers give, in a domain of neither.
ROOT = "resource.kubernetes.io/pcieRoot"
TAINT_KEYS = ("worn", "example.com/hot")
#: kube-scheduler 1.34.3 crashes if a request takes more devices than one of their slices has.
SHORTEST_SLICE = 4
_SPARE = {f"{d.DRIVER}/type": "spare"}
_BANDWIDTHS = (
    "10G",
    d.policy("10G", "2G", values=("2G", "4G", "8G")),
    d.policy("10G", "3G", min="1G", step="2G", max="7G"),
    d.policy("10G", "2G", min="2G"),
    d.policy("4G", "1G"),
)


def classes(dice):
    real = f"{d.attribute('?type')}.orValue('') != 'spare'"
    found = [
        *d.nvidia_classes(),
        d.device_class(NIC, f"device.driver == '{NIC}'", real, extended=LINK_RESOURCE),
        d.device_class(ANY, f"device.driver in ['{d.DRIVER}', '{NIC}'] && {real}"),
    ]
    for each in found:
        if dice.chance(0.5):
            each["spec"]["config"] = [d.opaque({"class": n}) for n in range(dice.between(1, 2))]
    return found


def rival_class():
    is_a100 = f"{d.attribute('?productName')}.orValue('') == 'A100'"
    return d.device_class(RIVAL, is_a100, extended=m.GPU)


def node_pool(dice, node, generation):
    """The slices of a node's GPUs. A few such pools are incomplete, invalid or being replaced."""
    if dice.chance(0.3):
        return [_partitions(dice, node, generation)]
    gpus = [_gpu(dice, node, index) for index in range(dice.between(2, 5))]
    shape = dice.weighted({"one": 30, "two": 6, "stale": 4, "incomplete": 1.5, "invalid": 1})
    rest = [_gpu(dice, node, index) for index in range(5, 8)]
    if shape == "invalid":
        rest[0] = gpus[0]
    fields = {"generation": generation, "slices": 1 if shape in ("one", "stale") else 2}
    slices = [d.resource_slice(node, *gpus, name=f"{node}-a-{generation}", **fields)]
    if shape not in ("one", "incomplete"):
        fields["generation"] -= shape == "stale"
        slices.append(d.resource_slice(node, *rest, name=f"{node}-b-{generation}", **fields))
    return slices


def nic_pool(dice, node, generation):
    """A node's network cards. The pool, and any counter set, is named as its GPUs' is."""
    counters = {"gpu-0": {"lanes": 2}} if dice.chance(0.3) else None
    consumes = counters and {"gpu-0": {"lanes": 1}}
    cards = [_nic(dice, index, consumes=consumes) for index in range(dice.between(2, 3))]
    return [d.resource_slice(node, *cards, driver=NIC, generation=generation, counters=counters)]


def network_pool(dice, name, node_names, generation):
    """Devices that several nodes reach, or a pool with a slice on each of two nodes."""
    fields = {"driver": NIC, "pool": name, "generation": generation}
    cards = [_nic(dice, index) for index in range(dice.between(2, 3))]
    shape = dice.weighted({"slice": 6, "device": 4, "spanning": 0.7})
    if shape == "spanning":
        halves = cards, [_nic(dice, index) for index in (3, 4)]
        return [
            d.resource_slice(dice.pick(node_names), *half, name=f"{name}-{i}", slices=2, **fields)
            for i, half in enumerate(halves)
        ]
    for card in cards:
        if dice.chance(0.2):
            card |= d.device(card["name"], binding=("Attached", "Failed"))
        if dice.chance(0.2):
            card["bindsToNode"] = True
        if shape == "device":
            card |= {"nodeName": dice.pick(node_names)} if dice.chance(0.4) else _reach(dice)
    place = {"perDeviceNodeSelection": True} if shape == "device" else _reach(dice)
    return [d.resource_slice(None, *cards, **fields, **place)]


def padded(dice, manifest):
    """The slice with spare devices, which are in no class.

    For a request's Nth device, 1.34.3 checks the capacity of the slice's Nth. With large spares in
    front that check passes, so that the flaw does not hide every other difference.
    """
    spec, name = manifest["spec"], manifest["metadata"]["name"]
    place = {"nodeName": "nowhere"} if spec.get("perDeviceNodeSelection") else {}
    large = dict.fromkeys(("memory", "bandwidth", "queues"), "1T")
    spares = [
        d.device(f"spare-{index}-{name.partition('.')[0]}", _SPARE, capacity=large, **place)
        for index in range(SHORTEST_SLICE)
    ]
    real = spec["devices"]
    spec["devices"] = real + spares[len(real) :] if dice.chance(0.15) else spares + real
    return manifest


def taint_rule(dice, name, pool_names):
    selectors = (
        {"pool": dice.pick(pool_names)},
        {"driver": d.DRIVER, "pool": dice.pick(pool_names)},
        {"device": dice.pick(("gpu-0", "gpu-1", "nic-0"))},
        {"driver": NIC},
        {"deviceClassName": d.MIG},
        {"selectors": [{"cel": {"expression": f"has({d.attribute('fast')})"}}]},
    )
    rule = d.taint_rule(name, taint(dice), **dice.pick(selectors))
    if dice.chance(0.08):
        rule["spec"] = {"taint": taint(dice)} | dice.pick(({}, {"deviceSelector": {}}))
    return rule


def _gpu(dice, node, index):
    product, memory = dice.weighted({("A100", "40Gi"): 3, ("H100", "80Gi"): 2, ("T4", "16Gi"): 1})
    gpu = d.gpu(node, index, product=product, memory=memory, taints=_taints(dice))
    # The number 1 and the text "1" are different values.
    attributes = {
        "numa": dice.weighted({0: 5, 1: 5, "1": 1}),
        "driverVersion": d.version(dice.pick(("535.9.1", "570.86.15"))),
        **({ROOT: dice.pick(("pci0", "pci1"))} if dice.chance(0.85) else {}),
        **({f"{d.DRIVER}/fast": dice.chance(0.6)} if dice.chance(0.4) else {}),
    }
    gpu["attributes"] |= d.device("", attributes)["attributes"]
    if dice.chance(0.08):
        gpu |= d.device(
            gpu["name"], capacity={"memory": d.policy(memory, "8Gi", min="4Gi")}, shared=True
        )
    return gpu


def _partitions(dice, node, generation):
    manifest = d.mig_slice(node, 1, dice.pick((("3g.20gb",), ("2g.10gb", "3g.20gb"))))
    manifest["spec"]["pool"]["generation"] = generation
    for device in manifest["spec"]["devices"]:
        device |= m.without_nones({"taints": _taints(dice)})
    return manifest


def _nic(dice, index, **fields):
    shared = dice.chance(0.65)
    capacity = {"bandwidth": dice.pick(_BANDWIDTHS) if shared else dice.pick(("4G", "10G"))}
    if dice.chance(0.25):
        capacity["queues"] = d.policy(4, 1, min=1) if shared and dice.chance(0.7) else 4
    attributes = {"port": dice.between(0, 2), ROOT: dice.pick(("pci0", "pci1"))}
    fields |= {"capacity": capacity, "shared": shared, "taints": _taints(dice)}
    return d.device(f"nic-{index}", attributes, **fields)


def _reach(dice):
    if dice.chance(0.25):
        return {"allNodes": True}
    key = dice.pick((v.ZONE, "disk"))
    values = sorted(set(dice.some(v.NODE_LABELS[key][0], 1, 2)))
    operator = dice.weighted({"In": 4, "NotIn": 1})
    return {"nodeSelector": d.node_selector(m.expression(key, operator, *values))}


def _taints(dice):
    return [taint(dice)] if dice.chance(0.1) else None


def taint(dice):
    effect = dice.pick(("NoSchedule", "NoExecute"))
    return m.taint(dice.pick(TAINT_KEYS), dice.pick(("badly", None)), effect)
