"""ResourceClaims, and containers that ask for devices as extended resources."""

from testkit import devices as d
from testkit import manifests as m
from testkit.generate.hardware import ANY, LINK_RESOURCE, NIC, ROOT, TAINT_KEYS

_MEMORY = f"device.capacity['{d.DRIVER}'].memory"
#: By class. Most would fail on a device of another class, which they must therefore never see.
_SELECTORS = {
    d.DRIVER: (
        f"{d.attribute('productName')} == 'A100'",
        f"{d.attribute('productName')}.lowerAscii().matches('^[ah]100$')",
        f"{d.attribute('index')} % 2 == 0",
        f"{d.attribute('uuid')}.endsWith('-1') || {d.attribute('index')} > 1",
        f"{d.attribute('driverVersion')}.isGreaterThan(semver('550.0.0'))",
        f"{d.attribute('driverVersion')}.major() == 570",
        f"{_MEMORY}.compareTo(quantity('40Gi')) >= 0",
        f"{_MEMORY} == quantity('40960Mi')",
        f"cel.bind(a, device.attributes['{d.DRIVER}'], has(a.fast) && a.fast)",
        f"{d.attribute('?fast')}.orValue(true)",
    ),
    d.MIG: (
        f"{d.attribute('profile')} == '3g.20gb'",
        f"{d.attribute('profile')}.startsWith('2g')",
        f"{_MEMORY}.isLessThan(quantity('16Gi'))",
    ),
    NIC: (
        "device.allowMultipleAllocations",
        f"{d.attribute('port', NIC)} in [0, 2]",
        f"{d.attribute('pcieRoot', 'resource.kubernetes.io')} == 'pci0'",
    ),
    ANY: (
        "!device.allowMultipleAllocations",
        f"!has({d.attribute('model', 'absent.example.com')})",
        f"'type' in device.attributes['{d.DRIVER}']",
    ),
}
_CONSTRAINED = {
    d.DRIVER: ("numa", "numa", "productName", "driverVersion", "fast", ROOT),
    d.MIG: ("parentUUID", "profile"),
    NIC: (f"{NIC}/port", ROOT),
    ANY: (ROOT, "type"),
}


def claim(dice, name, namespace, *, most=3):
    """A claim of up to `most` requests."""
    requests = [_request(dice, f"r{index}") for index in range(_few(dice, most))]
    leaves = [each for r in requests for each in r.get("firstAvailable") or [r["exactly"]]]
    names = [r["name"] for r in requests]
    names += (f"{r['name']}/{s['name']}" for r in requests for s in r.get("firstAvailable", ()))

    def scope():
        return dice.some(names, 1, 2) if dice.chance(0.4) else ()

    def constraint():
        classes = {leaf["deviceClassName"] for leaf in leaves}
        attributes = _CONSTRAINED.get(classes.pop() if len(classes) == 1 else ANY, (ROOT,))
        return dice.pick((d.match, d.distinct))(dice.pick(attributes), *scope())

    constraints = dice.several(constraint, 2) if dice.chance(0.3) else None
    config = [d.opaque({"claim": n}, *scope()) for n in range(dice.pick((0, 0, 0, 1, 2)))]
    return d.claim(
        name, *requests, namespace=namespace, constraints=constraints, config=config or None
    )


def faulty_claim(dice, name, namespace):
    """A claim with a selector that fails on every device, with too many devices, or no class."""
    requests = (
        d.request("r0", f"{d.attribute('absent')} == 1"),
        d.request("r0", count=33),
        d.request("r0", device_class="absent"),
    )
    return d.claim(name, dice.pick(requests), namespace=namespace)


def extended_containers(dice):
    """The `containers` and `initContainers` of a pod that asks for extended resources."""
    resources = {m.GPU: 8, LINK_RESOURCE: 2, d.CLASS_RESOURCE + d.MIG: 1, "example.com/none": 0.3}
    usual = dice.weighted(resources)

    def container(name, make=m.container):
        resource = usual if dice.chance(0.8) else dice.weighted(resources)
        return make(name, requests={resource: dice.weighted({1: 6, 2: 3, 0: 0.5})})

    early = range(dice.pick((0, 0, 0, 1, 2)))
    return {
        "containers": [container(f"main-{index}") for index in range(_few(dice, 2))],
        "initContainers": [
            container(f"init-{index}", dice.pick((m.container, m.container, m.sidecar)))
            for index in early
        ],
    }


def _few(dice, most):
    return min(dice.between(1, most), dice.between(1, most))


def _request(dice, name):
    if dice.chance(0.22):
        return d.first_available(name, *(_exact(dice, f"s{i}") for i in range(dice.between(2, 3))))
    return _exact(dice, name, **({"adminAccess": True} if dice.chance(0.08) else {}))


def _exact(dice, name, **fields):
    class_name = dice.weighted({d.DRIVER: 10, d.MIG: 3, NIC: 6, ANY: 1})
    selectors = dice.some(_SELECTORS[class_name], 1, _few(dice, 2)) if dice.chance(0.4) else ()
    count = dice.weighted({1: 12, 2: 5, 3: 1.5, 4: 0.5, "All": 2})
    if class_name == NIC and dice.chance(0.6):
        fields["capacity"] = {"bandwidth": dice.pick(("500M", "2G", "3G", "5G", "8G", "11G"))}
        if dice.chance(0.15):
            fields["capacity"]["queues"] = dice.between(1, 3)
    elif dice.chance(0.12):
        fields["capacity"] = {"memory": dice.pick(("2Gi", "16Gi", "32Gi", "64Gi"))}
    if dice.chance(0.3):
        fields["tolerations"] = dice.several(lambda: _toleration(dice), 2)
    return d.request(name, *selectors, count=count, device_class=class_name, **fields)


def _toleration(dice):
    key = dice.pick((*TAINT_KEYS, None))
    value = dice.pick((None, None, "badly", "")) if key else None
    effect = dice.pick((None, None, "NoSchedule", "NoExecute"))
    seconds = 300 if effect == "NoExecute" and dice.chance(0.5) else None
    return m.toleration(key, value, effect, seconds)
