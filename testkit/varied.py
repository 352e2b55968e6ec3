"""A cluster whose nodes and Pending pods are mostly unlike each other."""

from random import Random

from testkit import manifests as m

POOLS = 40
ZONES = 6


def varied_node(index, rng):
    """Nodes differ in size, pool, taints, zone and disk, so that few are blocked alike."""
    pool = f"team-{rng.randrange(POOLS)}"
    taints = [m.taint("dedicated", pool)] if rng.random() < 0.5 else []
    taints += [m.taint("spot", "true")] if rng.random() < 0.2 else []
    return m.node(
        f"ip-10-0-{index // 250}-{index % 250}.eu-west-1.compute.internal",
        cpu=rng.choice([2, 4, 8, 16, 32]),
        memory=f"{rng.choice([8, 16, 64])}Gi",
        gpu=rng.choice([None, None, None, 1, 4]),
        zone=f"zone-{index % ZONES}",
        labels={"pool": pool, "disk": rng.choice(["ssd", "hdd", "nvme"])},
        taints=taints,
        unschedulable=rng.random() < 0.02,
    )


def varied_cluster(nodes, running, pending=0):
    """With the Pending pods `stuck` and `fine`, and as many more, no two of them alike."""
    rng = Random(0)
    objects = [varied_node(index, rng) for index in range(nodes)]
    names = [node["metadata"]["name"] for node in objects]
    for index in range(running):
        labels = {"app": f"app-{index % 20}"}
        objects.append(m.pod(f"old-{index}", labels=labels, node=rng.choice(names), cpu="250m"))
    app = {"app": "app-0"}
    stuck = m.pod(
        "stuck",
        labels=app,
        cpu="7",
        memory="12Gi",
        gpu=2,
        nodeSelector={"pool": "team-1", "disk": "nvmee"},
        tolerations=[m.toleration("dedicated", "team-1", "NoExecute")],
        affinity=m.pod_anti_affinity(app),
        topologySpreadConstraints=[m.spread(app), m.spread(app, m.HOSTNAME)],
    )
    objects += [stuck, m.pod("fine", cpu="1")]
    for index in range(pending):
        selector = {"pool": f"team-{index % (2 * POOLS)}"}
        objects.append(m.pod(f"new-{index}", cpu=f"{30_000 + index}m", nodeSelector=selector))
    return objects
