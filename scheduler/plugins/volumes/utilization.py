"""VolumeBinding's score: how much of its storage on each node a pod's unbound claims would take."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from scheduler.plugins.volumes.records import Claim
from scheduler.plugins.volumes.table import VolumeTable
from scheduler.state.vectors import Indexes, Vector

#: A claim, and the bytes of the existing volume that it gets on each node, or NaN for none.
VolumeSizes = tuple[Claim, Vector]


def score_utilization(
    volumes: VolumeTable, claims: Sequence[VolumeSizes], rows: Indexes, curve: Vector
) -> Vector:
    """Return for each of `rows` the mean, over the claims' classes, of `curve` at their percentage.

    Where any claim gets an existing volume, only such claims count. Elsewhere a class counts if it
    reports its capacity there.
    """
    by_class: defaultdict[str, list[VolumeSizes]] = defaultdict(list)
    existing = np.zeros(len(rows), np.bool_)
    for claim, sizes in claims:
        by_class[claim.attributes.storage_class].append((claim, sizes))
        existing |= ~np.isnan(sizes)
    total, classes = np.zeros(len(rows)), np.zeros(len(rows))
    for name, own in by_class.items():
        asked = np.array([float(claim.size) for claim, _ in own])
        found = np.array([sizes for _, sizes in own])
        requested, capacity = asked @ ~np.isnan(found), np.nansum(found, axis=0)
        counts = ~np.isnan(found).all(axis=0)
        if volumes.reports_capacity(volumes.classes[name]):
            reported = volumes.capacity_of(name, max(claim.size for claim, _ in own))[rows]
            new = ~existing & np.isfinite(reported)
            requested[new], capacity[new] = asked.sum(), reported[new]
            counts |= new
        percent = np.where(requested < capacity, requested * 100 // np.maximum(capacity, 1), 100)
        total += curve[percent.astype(np.intp)] * counts
        classes += counts
    scores: Vector = np.floor(total / np.maximum(classes, 1) + 0.5)
    return scores
