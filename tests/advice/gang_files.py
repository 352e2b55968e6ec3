"""Racks whose nodes hold one pod each, and gangs of every convention to place on them."""

from testkit import manifests as m
from testkit.conventions import RACK, REQUIRED, VOLCANO_GROUP, native_group, volcano_group

ONE_RACK = {"mode": "hard", "highestTierAllowed": 1}


def gpu_racks(**sizes):
    return [
        m.node(f"{rack}{index}", gpu=4, zone="z", labels={RACK: rack})
        for rack, size in sizes.items()
        for index in range(size)
    ]


def labelled(size, key=RACK):
    job = m.job("t", size, gpu=4, annotations={REQUIRED: key})
    job["spec"]["template"]["metadata"]["labels"] |= m.member_of("g", size)
    return [job]


def of_volcano(size, **spec):
    job = m.job("t", size, gpu=4, annotations={VOLCANO_GROUP: "g"})
    return [job, volcano_group("g", size, **({"networkTopology": ONE_RACK} | spec))]


def native(size, **spec):
    job = m.job("t", size, gpu=4, schedulingGroup={"podGroupName": "g"})
    return [job, native_group("g", size, topology=RACK, **spec)]


#: By name: the API of a gang g that requires one rack, and its files for a size.
CONVENTIONS = {
    "labels and Kueue's annotation": ("scheduling.x-k8s.io", labelled),
    "Volcano": ("scheduling.volcano.sh", of_volcano),
    "Kubernetes 1.37": ("scheduling.k8s.io", native),
    "Kubernetes 1.36": ("scheduling.k8s.io", lambda size: native(size, version="v1alpha2")),
}
