"""Seconds from a signal to the leader until the standby has bound a pod, at default timings."""

import argparse
import random
import signal
import statistics
import time

from scheduler.sandbox.control_plane import ControlPlane
from testkit import manifests as m
from testkit.berth import Berth, bound
from testkit.cluster import Cluster, eventually

_RETRY_PERIOD = 2


def failover(cluster, leader, stop, name):
    standby = Berth(cluster).ready()
    cluster.add(m.pod(f"before-{name}"))
    bound(cluster, f"before-{name}")
    # Where the signal falls between two renewals decides much of the result.
    time.sleep(random.uniform(0, _RETRY_PERIOD))
    started = time.monotonic()
    leader.process.popen.send_signal(stop)
    eventually(lambda: not leader.metric("berth_leader"), interval=0.01)
    cluster.add(m.pod(f"after-{name}"))
    bound(cluster, f"after-{name}")
    return standby, time.monotonic() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with ControlPlane() as plane:
        cluster = Cluster(plane)
        cluster.add(m.node("n"))
        leader = Berth(cluster).leading()
        for stop in (signal.SIGTERM, signal.SIGKILL):
            times = []
            for number in range(rounds):
                leader, seconds = failover(cluster, leader, stop, f"{stop.value}-{number}")
                times.append(seconds)
            print(f"{stop.name}: median {statistics.median(times):.1f} s, most {max(times):.1f} s")


if __name__ == "__main__":
    main()
