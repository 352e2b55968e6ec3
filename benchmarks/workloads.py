"""The nodes and pods that the benchmarks use."""

from collections import Counter

from testkit import devices as d
from testkit import manifests as m
from testkit.queues import queue

NODES, TEAMS = 5000, 200
APP_SIZE = 50
ZONES = 3
#: The numbers of GPUs that pods claim, in turn.
CLAIM_SIZES = (1, 2, 1, 4, 1, 8, 2, 3, 1, 6)
_GPU_SELECTORS = (
    f"{d.attribute('productName')} == 'A100'",
    f"device.capacity['{d.DRIVER}'].memory.compareTo(quantity('32Gi')) >= 0",
    f"{d.attribute('driverVersion')}.isGreaterThan(semver('550.0.0'))",
)


def node(index, **fields):
    return m.node(f"node-{index}", cpu="32", memory="128Gi", zone=f"zone-{index % ZONES}", **fields)


def plain(app, index):
    return {"cpu": "100m", "memory": "128Mi"}


def ha(app, index):
    """Hard zone and soft hostname spread; required hostname and preferred zone anti-affinity."""
    required = m.pod_anti_affinity(app)["podAntiAffinity"]
    preferred = m.pod_anti_affinity(app, m.ZONE, weight=100)["podAntiAffinity"]
    return plain(app, index) | {
        "topologySpreadConstraints": [m.spread(app), m.spread(app, m.HOSTNAME, hard=False)],
        "affinity": {"podAntiAffinity": required | preferred},
    }


def unique(app, index):
    """As `ha`, but no two pods ask for the same, so nothing learnt from one serves the next."""
    return ha(app, index) | {"memory": str(2**27 + index)}


WORKLOADS = {"plain": plain, "ha": ha, "unique": unique}


def pod(workload, prefix, index, **fields):
    app = {"app": f"{prefix}-{index // APP_SIZE}"}
    return m.pod(f"{prefix}-{index}", labels=app, **WORKLOADS[workload](app, index) | fields)


def gpu_node(index):
    """Every other node has eight GPUs."""
    return node(index, gpu=8 if index % 2 else None)


def gpu_pod(prefix, index, **fields):
    """A `plain` pod with GPUs. Apps ask for one, two or four a pod."""
    return pod("plain", prefix, index, gpu=2 ** (index // APP_SIZE % 3), **fields)


def team(index):
    """Return the name of a team, which is that of its Queue and its namespace. They take turns."""
    return f"team-{index % TEAMS}"


def gpus_by_team(pods):
    asked = Counter()
    for each in pods:
        requests = each["spec"]["containers"][0]["resources"]["requests"]
        asked[each["metadata"]["namespace"]] += int(requests[m.GPU])
    return asked


def queues_for(pods):
    """Return Queues that guarantee two thirds of what their pods ask for, and allow twice it."""
    return [queue(name, 2 * gpus // 3, 2 * gpus) for name, gpus in gpus_by_team(pods).items()]


def claimant(prefix, index):
    """A claim and its `plain` pod. Up to four GPUs must share a NUMA node, and more a model."""
    name, count = f"{prefix}-{index}", CLAIM_SIZES[index % len(CLAIM_SIZES)]
    selectors = (each for i, each in enumerate(_GPU_SELECTORS) if i != index % len(_GPU_SELECTORS))
    alike = d.match("numa" if count <= 4 else "productName")
    claim = d.claim(name, d.request("gpu", *selectors, count=count), constraints=[alike])
    entries = [{"name": "gpu", "resourceClaimName": name}]
    return claim, pod("plain", prefix, index, resourceClaims=entries)
