"""The parts of a pod that take up room: containers, requests, host ports, and their resizing."""

import copy

from scheduler.model.quantity import parse_milli
from testkit.generate import vocabulary as v

# Some amounts are finer than the unit that they are counted in, which shows where sums are rounded.
_CPU = ("0", "1m", "50m", "100m", "100500u", "250m", "0.5", "750m", "1", "2")
_MEMORY = ("0", "1500m", "64Mi", "129e6", "200Mi", "500M", "1Gi", "1.5Gi", "3Gi")
_RESIZABLE = {"cpu": _CPU[1:], "memory": _MEMORY[1:]}
_ORDINARY = {"cpu": (_CPU, 0.7), "memory": (_MEMORY, 0.7), v.STORAGE: (("0", "1Gi", "6Gi"), 0.1)}
_LARGE = {"cpu": (("4", "12", "100"), 0.7), "memory": (("12Gi", "60Gi", "3Ti"), 0.5)}
# These need a limit that equals the request.
_EXACT = {
    v.GPU: (("0", "1", "1", "2", "8"), 0.14),
    v.FPGA: (("1", "2"), 0.05),
    v.LICENCE: (("1", "4"), 0.04),
    v.BATTERY: (("1", "1500m"), 0.04),
    v.HUGEPAGES: (("2Mi", "64Mi", "256Mi"), 0.06),
}


def workload(dice):
    """The fields of a pod's spec that say what runs."""
    # Resources are filtered early. If every pod were demanding, later filters would seldom speak.
    demanding = dice.chance(0.45)
    count = dice.weighted({1: 6, 2: 2, 3: 1})
    spec = {"containers": [_container(dice, f"main-{n}", demanding) for n in range(count)]}
    if dice.chance(0.3):
        spec["initContainers"] = [
            _container(dice, f"init-{n}", demanding)
            | ({"restartPolicy": "Always"} if dice.chance(0.5) else {})
            for n in range(dice.between(1, 3))
        ]
    if dice.chance(0.15):
        spec["resources"] = _pod_level(dice, _all(spec))
    if dice.chance(0.12):
        # Admission would add the overhead. It is spelled out for those who have no API server.
        name = dice.pick(v.RUNTIME_CLASSES)
        spec |= {"runtimeClassName": name, "overhead": dict(v.RUNTIME_CLASSES[name])}
    if dice.chance(0.25):
        _add_ports(dice, spec)
    return spec


def resized(dice, spec):
    """Containers with new requests, or None where the API server would refuse any resize."""
    if "resources" in spec:
        return None
    lists = {
        key: copy.deepcopy(spec[key]) for key in ("containers", "initContainers") if key in spec
    }
    sidecars = [c for c in lists.get("initContainers", ()) if "restartPolicy" in c]
    # Only a request above zero and without a limit is sure to keep the pod's QoS class.
    choices = [
        (resources["requests"], name)
        for resources in (c["resources"] for c in lists["containers"] + sidecars)
        for name in _RESIZABLE
        if resources["requests"].get(name, "0") != "0" and name not in resources["limits"]
    ]
    for requests, name in dice.some(choices, 1, 2):
        requests[name] = dice.pick(_RESIZABLE[name])
    return lists if choices else None


def resize_status(dice, spec):
    """What a kubelet might report before, during or after a resize."""
    reason = dice.pick((None, "Deferred", "Infeasible"))
    pending = {"type": "PodResizePending", "status": "True", "reason": reason}
    return {
        "phase": "Running",
        "conditions": [pending] if reason else [],
        "containerStatuses": [_status(dice, c) for c in spec["containers"]],
        "initContainerStatuses": [_status(dice, c) for c in spec.get("initContainers", ())],
    }


def _all(spec):
    return spec.get("initContainers", []) + spec["containers"]


def _container(dice, name, demanding):
    requests = {} if dice.chance(0.1) else v.draw(dice, _ORDINARY)
    if demanding and dice.chance(0.06):
        requests |= v.draw(dice, _LARGE)
    limits = v.draw(dice, _EXACT) if demanding else {}
    if v.HUGEPAGES in limits:
        requests.setdefault("memory", "64Mi")
    requests |= limits
    if dice.chance(0.08):
        # The API server takes missing requests from the limits.
        requests, limits = {}, requests
    return {
        "name": name,
        "image": dice.pick(v.POD_IMAGES),
        "resources": {"requests": requests, "limits": limits},
    }


def _pod_level(dice, containers):
    """Pod-level resources, which may not be less than the containers' own."""
    # The API server sums the containers into a default before it rounds them up, and would then
    # refuse its own default as too small.
    for own in (part for c in containers for part in c["resources"].values()):
        if own.get("cpu", "").endswith("u"):
            own["cpu"] = f"{parse_milli(own['cpu'])}m"

    def covering(name, spare):
        asked = (c["resources"]["limits"] | c["resources"]["requests"] for c in containers)
        return f"{sum(parse_milli(a.get(name, 0)) for a in asked) + parse_milli(spare)}m"

    amounts = {
        name: covering(name, dice.pick(spare))
        for name, spare in dice.some((("cpu", _CPU), ("memory", _MEMORY)), 1, 2)
    }
    huge = {v.HUGEPAGES: covering(v.HUGEPAGES, "32Mi")} if dice.chance(0.15) else {}
    if dice.chance(0.15):
        return {"limits": amounts | huge}
    return {"requests": amounts | huge, "limits": huge}


def _add_ports(dice, spec):
    on_host_network = dice.chance(0.1)
    if on_host_network:
        spec["hostNetwork"] = True
    for number in dice.some((80, 443), 1, 2):
        port = {"containerPort": number}
        # On the host's network the API server makes every port a host port.
        if not on_host_network and dice.chance(0.9):
            port["hostPort"] = number
        if protocol := dice.weighted({"": 5, "TCP": 2, "UDP": 2, "SCTP": 1}):
            port["protocol"] = protocol
        if address := dice.weighted({"": 4, "0.0.0.0": 1, "10.0.0.1": 2, "10.0.0.2": 2, "::": 1}):
            port["hostIP"] = address
        dice.pick(_all(spec)).setdefault("ports", []).append(port)


def _status(dice, container):
    def near_the_spec():
        other = v.draw(dice, {name: (amounts, 0.5) for name, amounts in _RESIZABLE.items()})
        return container["resources"]["requests"] | other

    status = {"name": container["name"], "image": container["image"]}
    if dice.chance(0.8):
        status["resources"] = {"requests": near_the_spec()} if dice.chance(0.9) else {}
    if dice.chance(0.7):
        status["allocatedResources"] = near_the_spec()
    return status
