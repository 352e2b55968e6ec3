"""The engine's time to decide one large gang, and its longest step meanwhile."""

import argparse
import time
from random import Random

from scheduler.config.load import parse_configuration
from scheduler.engine.engine import Engine
from scheduler.engine.instructions import Bind, Evict
from testkit import manifests as m

RACK = "topology.kubernetes.io/rack"
OLD = {"app": "old"}
#: As the service does.
STEP = 0.005
#: Each case: the nodes whose GPUs are taken, out of every 100, and the gang's priority.
CASES = {
    "fits": (40, 0),
    "does not fit": (85, 0),
    "preempts": (100, 10),
    "with a budget": (100, 10),
}


def build(nodes, running, busy):
    engine = Engine(parse_configuration(), time.monotonic, Random(0))
    for index in range(nodes):
        size = {"cpu": "96", "memory": "768Gi", "gpu": 8}
        place = {"zone": f"zone-{index // 40 % 3}", "labels": {RACK: f"rack-{index // 40}"}}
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
        busy, priority = CASES[case]
        engine = build(options.nodes, options.running, busy)
        if case == "with a budget":
            engine.update(m.record(m.budget("old", OLD, allowed=options.members)))
        labels = m.member_of("train", options.members)
        for index in range(options.members):
            size = {"cpu": "48", "memory": "256Gi", "gpu": 8, "priority": priority}
            engine.update(m.record(m.pod(f"train-{index}", labels=labels, **size)))
        orders, steps = [], []
        while not orders:
            started = time.process_time()
            orders = engine.step(STEP)
            steps.append(time.process_time() - started)
        binds = sum(isinstance(order, Bind) for order in orders)
        victims = sum(len(order.victims) for order in orders if isinstance(order, Evict))
        print(
            f"{case:13} {sum(steps):6.2f} s, longest step {max(steps) * 1000:3.0f} ms, "
            f"{binds} bound, {victims} evicted"
        )


if __name__ == "__main__":
    main()
