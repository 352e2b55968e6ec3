"""Run two replicas under churn. Fail if a rule is broken, a pod is left behind or memory grows."""

import argparse
import statistics
import sys
import threading
import time
from random import Random

from benchmarks.soak.churn import Churn
from benchmarks.soak.referee import Referee, left_waiting
from benchmarks.usage import anonymous_mib
from scheduler.sandbox.control_plane import ControlPlane
from tests.support.berth import Berth
from tests.support.cluster import Cluster, eventually

_STEP = 1.0
#: Seconds. Longer than any backoff or pause, and far short of the retry that would hide a miss.
_QUIET = 75
#: How much the last third of the leader's samples may exceed the middle third.
_FLAT = 1.03


def churn_for(churn, seconds, replica):
    """Return the replica's memory after each step."""
    samples, deadline = [], time.monotonic() + seconds
    while (now := time.monotonic()) < deadline:
        churn.step()
        samples.append(anonymous_mib(replica.process))
        time.sleep(max(0, now + _STEP - time.monotonic()))
    return samples


def soak(cluster, churn, seconds):
    """The second replica leads for most of the time, so that a leak would show in it."""
    first = Berth(cluster).leading()
    second = Berth(cluster).ready()
    churn.populate()
    churn_for(churn, 0.05 * seconds, first)
    first.process.kill()
    memory = churn_for(churn, 0.05 * seconds, second.ready())
    second.leading()
    third = Berth(cluster)
    memory += churn_for(churn, 0.85 * seconds, second)
    second.process.stop()
    churn_for(churn, 0.05 * seconds, third)
    return memory, [first, second, third.leading()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with ControlPlane(controllers=True) as plane:
        cluster = Cluster(plane)
        churn = Churn(cluster, Random(options.seed))
        referee = Referee(churn)
        watch = threading.Thread(target=referee.watch, args=[plane.kubeconfig], daemon=True)
        watch.start()
        memory, replicas = soak(cluster, churn, 60 * options.minutes)
        eventually(lambda: time.monotonic() - referee.last_change > _QUIET, timeout=900, interval=1)
        waiting, fitting = left_waiting(cluster)
        faults = referee.faults + [f"{p['metadata']['name']} fits, but waits" for p in fitting]
        faults += [line for r in replicas for line in r.log.splitlines() if " ERROR " in line]
        if not (referee.bindings and referee.victims and referee.spreads_checked):
            faults.append("too little happened to judge")
        if not watch.is_alive():
            faults.append("the referee's watch broke")

        size = len(memory) // 6
        sixths = [statistics.mean(memory[n * size : (n + 1) * size]) for n in range(6)]
        if sum(sixths[4:]) > _FLAT * sum(sixths[2:4]):
            faults.append("the leader's memory grows")
        print(
            f"{referee.bindings:,} Bindings, {referee.spreads_checked} whole spreads, "
            f"{len(referee.victims):,} victims, {len(churn.known_nodes)} nodes in all; "
            f"{len(waiting)} pods wait, of which {len(fitting)} fit"
        )
        print(f"The leader's MiB, by sixths: {', '.join(f'{mib:.1f}' for mib in sixths)}")
        print(*faults or ["No fault"], sep="\n", flush=True)
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
