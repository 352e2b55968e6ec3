"""Clusters for `berth top`, each as a snapshot that was taken at `EPOCH`."""

import json
from itertools import count

from testkit import manifests as m
from testkit.queues import EPOCH, queue, quota, timestamp
from tests.advice.command import berth

PRODUCT = "nvidia.com/gpu.product"
H100, A100 = "NVIDIA-H100-80GB-HBM3", "NVIDIA-A100-SXM4-40GB"
CLOCK = m.build_manifest(
    "coordination.k8s.io/v1",
    "Lease",
    "apiserver-a",
    "kube-system",
    {"apiserver.kubernetes.io/identity": "kube-apiserver"},
    spec={"renewTime": timestamp(EPOCH)},
)
_serials = count()


def node(name, model=H100, *, gpu=8, labels=None, **fields):
    return m.node(
        name, cpu="64", memory="512Gi", gpu=gpu, labels={PRODUCT: model, **(labels or {})}, **fields
    )


def pods(team, number=1, *, ago=3600, gpu=1, metadata=None, **fields):
    """Pods that were created so many seconds before the snapshot. With `node`, they run."""
    metadata = {"creationTimestamp": timestamp(EPOCH - ago), **(metadata or {})}
    return [
        m.pod(f"p{next(_serials)}", namespace=team, gpu=gpu, metadata=metadata, **fields)
        for _ in range(number)
    ]


def three_teams():
    """Vision borrows, speech waits within its guarantee, and search has two pools and a typo."""
    pools = [quota(8, 8, nodes={"pool": "a100"}), quota({m.GPU: 4, "nvidia.com/gpus": 4})]
    return [
        *(node(f"h{index}") for index in range(5)),
        node("h5", unschedulable=True),
        *(node(f"a{index}", A100, labels={"pool": "a100"}) for index in range(2)),
        queue("vision", 16, 48),
        queue("speech", 24),
        queue("search", quotas=pools),
        *(pod for index in range(3) for pod in pods("vision", gpu=8, node=f"h{index}")),
        *pods("vision", 3, gpu=8, ago=11_000),
        *pods("speech", 2, gpu=4, node="h3"),
        *pods("speech", 2, gpu=8, ago=750, nodeSelector={PRODUCT: H100}),
        *pods("search", 5, node="a0"),
        *pods("search", 3, gpu=2, node="h4"),
        *pods("default", 2, node="h5"),
    ]


def many_teams(number=200):
    """Each has a node. Every 67th waits within its guarantee, and every tenth beyond it."""
    objects = []
    for index in range(number):
        name, used = f"team-{index:03}", 1 + index * 5 % 8
        owed = index % 67 == 66
        objects += (
            node(f"n{index}", A100 if index % 3 else H100),
            queue(name, 16 if owed else 4),
            *pods(name, used, node=f"n{index}"),
            *pods(name, owed or index % 10 == 9, gpu=8, ago=60 * index),
        )
    return objects


def saved(folder, objects, *, clock=True):
    items = [*objects, *([CLOCK] if clock else ())]
    path = folder / "cluster.json"
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    return path


def top(folder, objects, *flags):
    outcome = berth("top", "--cluster", saved(folder, objects), *flags)
    assert outcome.status == 0, outcome.err
    return outcome
