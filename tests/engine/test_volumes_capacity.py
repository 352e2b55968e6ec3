"""A pod goes where all of its new volumes can be provisioned."""

import pytest

from testkit import manifests as m
from testkit import volumes as v
from testkit.engine import Rig

CSI = v.storage_class("csi", v.DRIVER), v.csi_driver()
CLAIMS = v.claim("data", "csi", size="60Gi"), v.claim("logs", "csi", size="60Gi")
#: Every other score prefers `small`.
NODES = m.node("small", cpu=64), m.node("large", cpu=2)


def reports(node, size, storage_class="csi", **fields):
    return v.capacity(f"{node}-{storage_class}", storage_class, size, {m.HOSTNAME: node}, **fields)


def node_of(*manifests, **asks):
    ((_, (node, *_)),) = Rig(*manifests, v.pod("p", "data", "logs", cpu=1, **asks)).step()
    return node


@pytest.mark.parametrize(
    ("small", "large", "expected"),
    [("100Gi", "500Gi", "large"), ("120Gi", "500Gi", "small"), ("100Gi", "110Gi", "small")],
)
def test_a_node_where_the_sum_fits_is_preferred_but_not_required(small, large, expected):
    capacities = reports("small", small), reports("large", large)
    assert node_of(*NODES, *CSI, *CLAIMS, *capacities) == expected


def test_that_ranks_before_packing():
    nodes = m.node("small", gpu=8), m.node("large", gpu=8), m.pod("old", node="small", gpu=1)
    capacities = reports("small", "100Gi"), reports("large", "500Gi")
    assert node_of(*nodes, *CSI, *CLAIMS, *capacities, gpu=1) == "large"


def test_the_sum_is_not_held_against_the_largest_single_volume():
    capacities = reports("small", "500Gi", maximumVolumeSize="60Gi"), reports("large", "500Gi")
    assert node_of(*NODES, *CSI, *CLAIMS, *capacities) == "small"


def test_a_claim_that_gets_an_existing_volume_needs_no_capacity():
    capacities = reports("small", "100Gi"), reports("large", "500Gi")
    existing = v.volume("disk", "csi", size="60Gi", node="small")
    assert node_of(*NODES, *CSI, *CLAIMS, *capacities, existing) == "small"


def test_each_class_has_its_own_sum():
    other = v.storage_class("other", v.DRIVER), v.claim("logs", "other", size="60Gi")
    sizes = {"small": "100Gi", "large": "500Gi"}
    capacities = [reports(n, size, name) for n, size in sizes.items() for name in ("csi", "other")]
    assert node_of(*NODES, *CSI, CLAIMS[0], *other, *capacities) == "small"
