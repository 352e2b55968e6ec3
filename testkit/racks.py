"""Nodes in racks. A node's name is that of its rack, and then its number there."""

from collections import Counter

from testkit import manifests as m
from testkit.conventions import RACK


def racks(**sizes):
    return [
        m.node(f"{rack}{index}", zone="z", labels={RACK: rack})
        for rack, size in sizes.items()
        for index in range(size)
    ]


def rack_of(node_name):
    return node_name.rstrip("0123456789")


def racks_used(nodes):
    """Count pods by rack, given their nodes by name."""
    return Counter(map(rack_of, nodes.values()))
