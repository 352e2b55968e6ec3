"""The nodes and pods that the benchmarks use."""

from testkit import manifests as m

APP_SIZE = 50
ZONES = 3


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
