"""What `berth explain` says of a gang holds for `berth run`, on a real API server."""

import json
import os
import subprocess

from scheduler.sandbox import binaries
from testkit import manifests as m
from testkit import pod_groups
from testkit.berth import Berth, pending
from testkit.cluster import eventually
from testkit.commands import berth
from tests.live.test_gangs import gang, nodes, placed


def environment(cluster):
    path = f"{binaries.kubectl(cluster.plane.version).parent}:{os.environ['PATH']}"
    home = str(cluster.kubeconfig.parent)  # For kubectl's cache.
    return os.environ | {"KUBECONFIG": str(cluster.kubeconfig), "PATH": path, "HOME": home}


def explained(cluster, target):
    done = berth("explain", target, "-o", "json", status=1, env=environment(cluster))
    return json.loads(done.stdout)


def test_the_command_for_a_lower_minimum_starts_those_that_fit(cluster):
    with pod_groups.installed(cluster):
        members = [m.pod(f"g-{n}", labels=m.member_of("g"), gpu=1) for n in range(8)]
        cluster.add(*nodes(6, gpu=1), m.pod_group("g", 8), *members)
        Berth(cluster)
        eventually(lambda: "6 of 8" in pending(cluster, "g-0"))
        answer = explained(cluster, "podgroup/g")

        assert answer["cause"] == "gang g: 6 of 8 fit; two more nodes like n0 would do"
        command = answer["fixes"][-1]["command"]
        subprocess.run(["sh", "-c", command], env=environment(cluster), check=True)
        eventually(lambda: len(placed(cluster, "g")) == 6)


def test_a_reservation_is_read_from_what_the_scheduler_says(cluster):
    args = {"name": "GangScheduling", "args": {"reserveAfterSeconds": 1}}
    old = m.pod("old", cpu="1", node="n0", restartPolicy="Never")
    cluster.add(*nodes(2, cpu="1"), old, *gang("g", 2, cpu="1"))
    running = Berth(
        cluster, config={"profiles": [{"schedulerName": "berth", "pluginConfig": [args]}]}
    )
    eventually(lambda: running.metric("berth_reserving_gangs", namespace="default"))
    cluster.add(m.pod("small", cpu="1"))
    pending(cluster, "small")
    answer = explained(cluster, "small")

    assert answer["verdict"] == "Reserved"
    assert "reservation: the gang default/g holds n0, n1" in answer["cause"]
    [note] = [each for each in explained(cluster, "g-0")["notes"] if "reservation" in each]
    assert note.startswith("It has a reservation, which holds n0, n1, where 0 accelerators idle")
