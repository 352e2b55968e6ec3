"""The engine's time to decide one large gang, and its longest step meanwhile."""

import argparse
import time
from random import Random
from typing import NamedTuple

from scheduler.config.load import parse_configuration
from scheduler.engine.engine import Engine
from scheduler.engine.instructions import Bind, Evict
from testkit import conventions as c
from testkit import manifests as m

OLD = {"app": "old"}
#: As the service does.
STEP = 0.005


class Case(NamedTuple):
    #: The nodes whose GPUs are taken, out of every 100.
    busy: int
    priority: int = 0
    budget: bool = False
    annotations: dict | None = None
    #: How many members each pod set has, if there are several.
    pod_set: int = 0


IN_A_ZONE = {c.REQUIRED: m.ZONE}
CASES = {
    "fits": Case(40),
    "does not fit": Case(85),
    "preempts": Case(100, 10),
    "with a budget": Case(100, 10, budget=True),
    "requires a zone": Case(30, annotations=IN_A_ZONE),
    "no zone holds it": Case(50, annotations=IN_A_ZONE),
    "a zone and a budget": Case(100, 10, budget=True, annotations=IN_A_ZONE),
    "requires 40 racks": Case(40, annotations={c.REQUIRED: c.RACK}, pod_set=25),
    "prefers a rack": Case(40, annotations={c.PREFERRED: c.RACK}),
}


def build(nodes, running, busy):
    engine = Engine(parse_configuration(), time.monotonic, Random(0))
    for index in range(nodes):
        size = {"cpu": "96", "memory": "768Gi", "gpu": 8}
        place = {"zone": f"zone-{index // 40 % 3}", "labels": {c.RACK: f"rack-{index // 40}"}}
        engine.update(m.record(m.node(f"node-{index}", **size, **place)))
    for index in range(running):
        gpus = 1 + index % 4 if index < nodes and index % 100 < busy else None
        fields = {"cpu": "1", "memory": "1Gi", "gpu": gpus, "labels": OLD if gpus else None}
        engine.update(m.record(m.pod(f"old-{index}", node=f"node-{index % nodes}", **fields)))
    return engine


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--running", type=int, default=50_000)
    parser.add_argument("--members", type=int, default=1000)
    parser.add_argument("--case", action="append", choices=CASES)
    options = parser.parse_args()
    for case in options.case or CASES:
        busy, priority, budget, annotations, pod_set = CASES[case]
        engine = build(options.nodes, options.running, busy)
        if budget:
            engine.update(m.record(m.budget("old", OLD, allowed=options.members)))
        labels = m.member_of("train", options.members)
        for index in range(options.members):
            size = {"cpu": "48", "memory": "256Gi", "gpu": 8, "priority": priority}
            group = (
                {"kueue.x-k8s.io/podset-group-name": f"set-{index // pod_set}"} if pod_set else {}
            )
            pod = m.pod(f"train-{index}", labels=labels, **size)
            engine.update(m.record(c.annotated(pod, annotations | group) if annotations else pod))
        orders, steps = [], []
        while not orders:
            started = time.process_time()
            orders = engine.step(STEP)
            steps.append(time.process_time() - started)
        binds = sum(isinstance(order, Bind) for order in orders)
        victims = sum(len(order.victims) for order in orders if isinstance(order, Evict))
        print(
            f"{case:19} {sum(steps):6.2f} s, longest step {max(steps) * 1000:3.0f} ms, "
            f"{binds} bound, {victims} evicted"
        )


if __name__ == "__main__":
    main()
