"""How long `berth audit` takes on a large cluster: `python -m benchmarks.audit`.

It leaves out reading the cluster, which every command shares. The report goes to standard output.
"""

import sys
import time
from collections.abc import Iterator
from random import Random

from scheduler.audit.output import as_text
from scheduler.audit.run import Scope, audit
from scheduler.config.load import parse_configuration
from scheduler.snapshot.objects import Json, Manifest, Snapshot
from scheduler.snapshot.view import Policy
from testkit import manifests as m

NODES, WORKLOADS, REPLICAS, POOLS = 5000, 3000, 50, 50
#: The first nodes are dealt out to the pools.
POOLED = 1000


def nodes() -> Iterator[Json]:
    for n in range(NODES):
        pool = f"team-{n % POOLS}"
        own = {"labels": {"dedicated": pool}, "taints": [m.taint("dedicated", pool)]}
        yield m.node(f"node-{n}", zone=f"zone-{n % 3}", cpu="64", **(own if n < POOLED else {}))


def workload(number: int, random: Random) -> Iterator[Json]:
    """Pods fall at random, so that the rules about them are often broken."""
    name, pool = f"app-{number}", f"team-{random.randrange(POOLS)}"
    tolerant = {"tolerations": [m.toleration("dedicated", pool)]}
    rules = random.choice(
        [
            {},
            tolerant,
            {"nodeSelector": {"dedicated": pool}, **tolerant},
            {"affinity": m.pod_anti_affinity({"app": name})},
            {"topologySpreadConstraints": [m.spread({"app": name})]},
        ]
    )
    template = {"namespace": f"ns-{number % 200}", "labels": {"app": name}, "cpu": "1", **rules}
    deployment = m.deployment(name, REPLICAS, **template)
    replica_set = m.replica_set(f"{name}-1", REPLICAS, **template)
    replica_set["metadata"] |= m.owned_by(deployment)
    yield from (deployment, replica_set)
    for index in range(REPLICAS):
        metadata = m.owned_by(replica_set) | {"uid": f"{name}-{index}"}
        node = f"node-{random.randrange(POOLED, NODES)}"
        yield m.pod(f"{name}-{index}", node=node, metadata=metadata, **template)


def main() -> None:
    random = Random(0)
    snapshot = Snapshot(map(Manifest.of, nodes()))
    for number in range(WORKLOADS):
        for document in workload(number, random):
            snapshot.add(Manifest.of(document))
    last_heard: dict[str, float] = {}

    def progress(what: str, done: int, total: int | None) -> None:
        last_heard[what] = time.process_time()

    start = time.process_time()
    policy = Policy(parse_configuration(), "defaults")
    print(*as_text(audit(snapshot, policy, Scope(), now=time.time(), progress=progress)), sep="\n")
    loaded = last_heard["Loading the cluster"]
    spent = f"{loaded - start:.1f} s to load, {time.process_time() - loaded:.1f} s to audit"
    print(f"CPU time: {spent}", file=sys.stderr)


if __name__ == "__main__":
    main()
