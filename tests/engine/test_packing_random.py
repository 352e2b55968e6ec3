"""Packing's incremental state against a rebuild, and its figures against a literal reckoning."""

import os
import subprocess
import sys
from pathlib import Path
from random import Random

import numpy as np
import pytest
from msgspec.structs import replace

from scheduler.config.load import parse_configuration
from scheduler.framework.runner import Framework
from scheduler.plugins.accelerator_packing.demand import DemandTable
from scheduler.plugins.accelerator_packing.plugin import AcceleratorPacking
from scheduler.state.trial import Trial
from testkit import manifests as m
from testkit.engine import empty_cluster
from testkit.manifests import GPU, record

(PROFILE,) = parse_configuration().profiles
MIG = "nvidia.com/mig-1g.10gb"


def any_node(random, name):
    return record(
        m.node(
            name,
            cpu=random.choice([16, 64]),
            gpu=random.choice([None, 2, 8, 8]),
            allocatable=random.choice([None, None, {MIG: 7}]),
            labels={"model": random.choice("ab"), "pool": "gpu"},
            taints=random.choice([[], [], [m.taint("spot")]]),
        )
    )


def any_pod(random, name, node=None):
    return record(
        m.pod(
            name,
            node=node,
            cpu=f"{random.randrange(1, 9) * 250}m",
            requests=random.choice([None, {GPU: 1}, {GPU: 1}, {GPU: 2}, {MIG: 1}]),
            nodeSelector=random.choice([None, {"model": "a", "pool": "gpu"}]),
            tolerations=random.choice([None, [m.toleration("spot")]]),
        )
    )


def cluster_of(records, expected=()):
    cluster = empty_cluster()
    for pod in expected:
        cluster.set_pending(pod.uid, pod)
    for each in records:
        cluster.update(each)
    return cluster


@pytest.mark.parametrize("seed", range(4))
def test_a_restart_gives_the_same_scores(seed):
    random, cluster, records, expected = Random(seed), empty_cluster(), {}, {}
    framework, nodes, compared = Framework(PROFILE, cluster), [f"n{i}" for i in range(30)], 0
    probes = [any_pod(random, "probe"), *(record(m.pod("probe", cpu=4, gpu=n)) for n in (0, 1, 2))]
    for step in range(600):
        pod = any_pod(random, f"p{random.randrange(150)}", random.choice(nodes))
        each = any_node(random, random.choice(nodes)) if random.random() < 0.1 else pod
        match random.choice(["update"] * 5 + ["delete", "expect", "stop", "trial"]):
            case "update":
                cluster.update(each)
                records[each.key] = each
            case "delete":
                cluster.delete(records.pop(each.key, each))
            case "expect":
                expected[pod.uid] = replace(pod, node_name="")
                cluster.set_pending(pod.uid, expected[pod.uid])
            case "stop":
                expected.pop(pod.uid, None)
                cluster.set_pending(pod.uid, None)
            case "trial":
                with Trial(cluster) as trial:
                    trial.update(each)
                    framework.evaluate(random.choice(probes))
        probe = random.choice(probes)
        scores = framework.evaluate(probe).scores_by_node()
        if step % 10 == 0:
            rebuilt = Framework(PROFILE, cluster_of(reversed(records.values()), expected.values()))
            assert scores == rebuilt.evaluate(probe).scores_by_node()
            usage = (
                list(f.plugin(AcceleratorPacking).stranding.usage()) for f in (framework, rebuilt)
            )
            assert next(usage) == next(usage)
            compared += any("AcceleratorPacking" in each for each in scores.values())
    assert compared > 20


def test_a_pod_that_is_expected_and_placed_counts_once():
    pod = record(m.pod("p", node="n", gpu=2))
    cluster = cluster_of([pod], [pod, pod])
    for undo in (lambda: None, lambda: cluster.delete(pod)):
        undo()
        assert [weight for _, weight in cluster.table(DemandTable).sample(GPU, 5, at_most=8)] == [2]
    cluster.set_pending(pod.uid, None)
    assert cluster.table(DemandTable).sample(GPU, 5, at_most=8) == ()


def test_every_process_draws_the_same_sample():
    program = """
from tests.engine.test_packing_random import GPU, DemandTable, cluster_of, m, record
affinity = m.node_affinity(m.expression("d", "In", *"uvw"), m.expression("e", "Exists"))
pods = [record(m.pod(f"p{i}", cpu=i, gpu=1, affinity=affinity)) for i in range(1, 50)]
demand = cluster_of([], pods).table(DemandTable)
print([shape.requests for shape, _ in demand.sample(GPU, 5, at_most=8)])
"""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", program],
            env=os.environ | {"PYTHONHASHSEED": seed},
            cwd=Path(__file__).parents[2],
        )
        for seed in "12"
    )
    assert first == second
    assert first.count(b"cpu") == 5


def test_thousands_of_small_shapes_keep_their_share_beside_the_big_ones():
    small = [m.pod(f"s{i}", memory=f"{1000 + i}Mi", gpu=1) for i in range(2400)]
    big = [m.pod(f"b{i}", memory=f"{1000 + i}Mi", gpu=8) for i in range(100)]
    sample = cluster_of([], map(record, small + big)).table(DemandTable).sample(GPU, 40, at_most=8)
    share = sum(w for shape, w in sample if (GPU, 1) in shape.requests) / sum(w for _, w in sample)
    assert len(sample) == 40
    assert share == pytest.approx(0.75, abs=0.2)


def test_loss_is_what_filling_each_node_would_show():
    random = Random(0)
    sizes = [(random.randrange(8, 99), random.randrange(1, 9)) for _ in range(900)]
    shapes = [(4, 1), (4, 1), (11, 1), (0, 2), (30, 4)]
    nodes = [m.node(f"n{i}", cpu=cpu, gpu=gpu, pods=5) for i, (cpu, gpu) in enumerate(sizes)]
    pods = [m.pod(f"p{i}", cpu=cpu, gpu=gpu) for i, (cpu, gpu) in enumerate(shapes)]
    cluster = cluster_of(map(record, nodes), map(record, pods))

    def filled(cpu, gpu, slots, shape):
        used = 0
        while cpu >= shape[0] and gpu >= shape[1] and slots:
            cpu, gpu, slots, used = cpu - shape[0], gpu - shape[1], slots - 1, used + shape[1]
        return used

    def claim(shape):
        return shape[1] / sum(gpu for cpu, gpu in sizes if filled(cpu, gpu, 1, shape))

    claims = [claim(shape) for shape in shapes]
    literal = [
        np.average(
            [filled(c, g, 5, s) - filled(c - 7, g - 1, 4, s) for s in shapes], weights=claims
        )
        for c, g in sizes
    ]
    pod = record(m.pod("p", cpu=7, gpu=1))
    loss = AcceleratorPacking(PROFILE, cluster).stranding.loss(pod, np.arange(len(sizes)))
    assert loss.tolist() == pytest.approx(literal, abs=0.02)
