"""Terse builders of Dynamic Resource Allocation's manifests, in the manner of `manifests`.

Keywords that a builder does not name go into the object under the API's own spelling:
`device("a", bindsToNode=True)`, `request(adminAccess=True)`. A device's taints and a request's
tolerations are those of `manifests.taint` and `manifests.toleration`.

    device_class(), gpu_slice("n1"), claim("c", request(count=2)), pod("p", "c")
"""

from testkit import manifests as m
from testkit.manifests import build_manifest, without_nones

RESOURCE = "resource.k8s.io/v1"
#: NVIDIA's driver, and also the name of its class of whole GPUs.
DRIVER = "gpu.nvidia.com"
MIG = "mig.nvidia.com"
FINALIZER = "resource.kubernetes.io/delete-protection"
#: With a class's name after it, an extended resource that the class serves.
CLASS_RESOURCE = "deviceclass.resource.kubernetes.io/"
#: An A100's MIG profiles: multiprocessors, memory slices, and the slices at which one may start.
MIG_PROFILES = {
    "1g.5gb": (14, 1, range(7)),
    "2g.10gb": (28, 2, (0, 2, 4)),
    "3g.20gb": (42, 4, (0, 4)),
    "7g.40gb": (98, 8, (0,)),
}


def device_class(name=DRIVER, *selectors, extended=None, config=None):
    """Selectors are CEL expressions; without any, it has every device. See `opaque` for config."""
    spec = {"selectors": _cel(selectors), "extendedResourceName": extended, "config": config}
    return build_manifest(RESOURCE, "DeviceClass", name, spec=without_nones(spec))


def resource_slice(
    node, *devices, name=None, driver=DRIVER, pool=None, generation=1, slices=1, counters=None,
    **spec,
):  # fmt: skip
    """The devices of a node, in a pool named after it. `counters` is {set: {counter: amount}}.

    With None for the node, give `pool` and one of `allNodes`, `nodeSelector` (see `node_selector`)
    and `perDeviceNodeSelection`.
    """
    pool = pool or node
    shared = [{"name": key, "counters": _values(each)} for key, each in (counters or {}).items()]
    spec = {
        "driver": driver,
        "pool": {"name": pool, "generation": generation, "resourceSliceCount": slices},
        "nodeName": node,
        "sharedCounters": shared or None,
        "devices": list(devices),
        **spec,
    }
    name = name or f"{pool}-{driver}"
    return build_manifest(RESOURCE, "ResourceSlice", name, spec=without_nones(spec))


def device(
    name, attributes=None, *, capacity=None, consumes=None, shared=False, taints=None, binding=None,
    **fields,
):  # fmt: skip
    """A device of a slice.

    An attribute is an int, a bool, a str or a `version`. A capacity is an amount or a `policy`.
    `consumes` is {set: {counter: amount}}. `shared` allows multiple allocations. `binding` is a
    pair of condition types: the one to wait for, and the one that means failure.
    """
    consumed = [{"counterSet": k, "counters": _values(v)} for k, v in (consumes or {}).items()]
    return without_nones(
        {
            "name": name,
            "attributes": {k: _attribute(v) for k, v in (attributes or {}).items()} or None,
            "capacity": _values(capacity or {}) or None,
            "consumesCounters": consumed or None,
            "allowMultipleAllocations": shared or None,
            "taints": taints and list(taints),
            "bindingConditions": binding and [binding[0]],
            "bindingFailureConditions": binding and [binding[1]],
            **fields,
        }
    )


def version(text):
    """An attribute that is a semantic version."""
    return {"version": text}


def policy(value, default, *, values=None, **valid_range):
    """A shared device's capacity, with valid `values` or a range of `min`, `max` and `step`."""
    rules = {
        "default": str(default),
        "validValues": values and list(map(str, values)),
        "validRange": _strings(valid_range) or None,
    }
    return {"value": str(value), "requestPolicy": without_nones(rules)}


def node_selector(*expressions, node=None):
    """A selector of one term: all of `manifests.expression`s, or the node of that name."""
    if node:
        return {"nodeSelectorTerms": [{"matchFields": [m.expression("metadata.name", "In", node)]}]}
    return {"nodeSelectorTerms": [{"matchExpressions": list(expressions)}]}


def taint_rule(name, taint, **selector):
    """Taints the devices of a `driver`, `pool` or `device`; with none of them, all."""
    spec = {"taint": taint, "deviceSelector": selector}
    return build_manifest("resource.k8s.io/v1alpha3", "DeviceTaintRule", name, spec=spec)


def request(name="gpu", *selectors, count=1, device_class=DRIVER, capacity=None, **fields):
    """A request for `count` devices, or for "All". `capacity` is {name: amount}."""
    exactly = {
        "deviceClassName": device_class,
        "selectors": _cel(selectors),
        "allocationMode": "All" if count == "All" else "ExactCount",
        "count": None if count == "All" else count,
        "capacity": capacity and {"requests": _strings(capacity)},
        **fields,
    }
    return {"name": name, "exactly": without_nones(exactly)}


def first_available(name, *alternatives):
    """A request for the first of these `request`s that can be met."""
    return {
        "name": name,
        "firstAvailable": [{"name": each["name"], **each["exactly"]} for each in alternatives],
    }


def match(attribute, *requests):
    """A constraint: equal values, on these requests or all. The domain defaults to `DRIVER`."""
    return _constraint("matchAttribute", attribute, requests)


def distinct(attribute, *requests):
    """A constraint: different values, on these requests or all."""
    return _constraint("distinctAttribute", attribute, requests)


def opaque(parameters, *requests, driver=DRIVER):
    """An entry of a class's or a claim's `config`. Only a claim's may name requests."""
    entry = {"opaque": {"driver": driver, "parameters": parameters}}
    return without_nones({"requests": list(requests) or None, **entry})


def claim(name, *requests, namespace="default", metadata=None, **devices):
    """A ResourceClaim, by default for one GPU. Other keywords are `constraints` and `config`."""
    spec = _claim_spec(requests, devices)
    manifest = build_manifest(RESOURCE, "ResourceClaim", name, namespace, spec=spec)
    manifest["metadata"].update(metadata or {})
    return manifest


def claim_template(name, *requests, namespace="default", **devices):
    spec = {"spec": _claim_spec(requests, devices)}
    return build_manifest(RESOURCE, "ResourceClaimTemplate", name, namespace, spec=spec)


def result(device, pool, request="gpu", *, driver=DRIVER, **fields):
    """One device of an allocation."""
    return {"request": request, "driver": driver, "pool": pool, "device": device, **fields}


def device_status(result, *conditions):
    """The entry of a claim's `status.devices` in which a driver reports these conditions True."""
    names = {key: result[key] for key in ("driver", "pool", "device", "shareID") if key in result}
    true = {"status": "True", "reason": "Done", "lastTransitionTime": "2020-01-01T00:00:00Z"}
    return names | {"conditions": [{"type": each, "message": "", **true} for each in conditions]}


def allocated(claim, node, *results, pods=()):
    """The claim with an allocation on `node` (None for anywhere), reserved for those pods.

    A result may be just the name of a device in the node's pool, given to the first request. The
    API server drops the status of a new object: follow with `patch_status`.
    """
    first = claim["spec"]["devices"]["requests"][0]["name"]
    results = [result(each, node, first) if isinstance(each, str) else each for each in results]
    selector = node and node_selector(node=node)
    status = {
        "allocation": without_nones({"devices": {"results": results}, "nodeSelector": selector}),
        "reservedFor": [
            {"resource": "pods", "name": each["metadata"]["name"], "uid": uid_of(each)}
            for each in pods
        ],
    }
    return claim | {"metadata": claim["metadata"] | {"finalizers": [FINALIZER]}, "status": status}


def pod(name, *claims, templates=(), **fields):
    """A pod that uses the claims and templates of those names. See `manifests.pod`."""
    entries = [{"name": each, "resourceClaimName": each} for each in claims]
    entries += [{"name": each, "resourceClaimTemplateName": each} for each in templates]
    return m.pod(name, resourceClaims=entries, **fields)


def generated(pod, *templates):
    """What the claim controller makes: the pod with its new status, then a claim per template."""
    name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
    specs = {each["metadata"]["name"]: each["spec"]["spec"] for each in templates}
    owner = m.owned_by(pod | {"metadata": {"name": name, "uid": uid_of(pod)}})
    claims, statuses = [], []
    for entry in pod["spec"]["resourceClaims"]:
        if spec := specs.get(entry.get("resourceClaimTemplateName")):
            claim_name = f"{name}-{entry['name']}"
            claims.append(claim(claim_name, namespace=namespace, metadata=owner) | {"spec": spec})
            statuses.append({"name": entry["name"], "resourceClaimName": claim_name})
    return pod | {"status": pod.get("status", {}) | {"resourceClaimStatuses": statuses}}, *claims


def uid_of(manifest):
    """The API server's UID, or else the one that `manifests.record` gives."""
    metadata = manifest["metadata"]
    return metadata.get("uid", f"{metadata.get('namespace', '')}/{metadata['name']}")


def attribute(name, domain=DRIVER):
    """The CEL for an attribute: `f"{attribute('index')} < 4"`."""
    return f"device.attributes['{domain}'].{name}"


def nvidia_classes():
    """The classes of whole GPUs, which serves `nvidia.com/gpu`, and of MIG partitions."""
    of_type = f"device.driver == '{DRIVER}' && {attribute('type')} == "
    return (
        device_class(DRIVER, f"{of_type}'gpu'", extended=m.GPU),
        device_class(MIG, f"{of_type}'mig'"),
    )


def gpu(node, index, *, product="A100", memory="40Gi", **fields):
    """The device `gpu-INDEX`, with a `uuid` of its own. Every four share a `numa` node."""
    attributes = {
        "type": "gpu",
        "uuid": f"GPU-{node}-{index}",
        "index": index,
        "numa": index // 4,
        "productName": product,
        "driverVersion": version("570.86.15"),
    }
    return device(f"gpu-{index}", attributes, capacity={"memory": memory}, **fields)


def gpu_slice(node, count=8, **fields):
    """A node's GPUs. Other keywords are `gpu`'s."""
    return resource_slice(node, *(gpu(node, index, **fields) for index in range(count)))


def mig_slice(node, count=1, profiles=tuple(MIG_PROFILES)):
    """A node's GPUs, each offered whole and as partitions `gpu-0-3g-4`, which share its counters.

    A partition has the attributes `profile` and `parentUUID`. 1.34 allows 32 counters in a slice,
    which is three GPUs.
    """

    def counters(multiprocessors, size, start):
        memory = {f"memory-slice-{i}": 1 for i in range(start, start + size)}
        return {"multiprocessors": multiprocessors, **memory}

    whole, devices = counters(98, 8, 0), []
    for index in range(count):
        parent = f"gpu-{index}"
        devices.append(gpu(node, index, consumes={parent: whole}))
        for profile in profiles:
            multiprocessors, size, starts = MIG_PROFILES[profile]
            devices += (
                device(
                    f"{parent}-{profile[:2]}-{start}",
                    {"type": "mig", "profile": profile, "parentUUID": f"GPU-{node}-{index}"},
                    capacity={"memory": f"{5 * size}Gi"},
                    consumes={parent: counters(multiprocessors, size, start)},
                )
                for start in starts
            )
    return resource_slice(node, *devices, counters={f"gpu-{i}": whole for i in range(count)})


def _claim_spec(requests, devices):
    return {"devices": without_nones({"requests": list(requests) or [request()], **devices})}


def _constraint(kind, attribute, requests):
    qualified = attribute if "/" in attribute else f"{DRIVER}/{attribute}"
    return without_nones({kind: qualified, "requests": list(requests) or None})


def _cel(expressions):
    return [{"cel": {"expression": each}} for each in expressions] or None


def _attribute(value):
    kind = {bool: "bool", int: "int", str: "string"}.get(type(value))
    return {kind: value} if kind else value


def _values(amounts):
    return {k: v if isinstance(v, dict) else {"value": str(v)} for k, v in amounts.items()}


def _strings(amounts):
    return {key: str(value) for key, value in amounts.items()}
