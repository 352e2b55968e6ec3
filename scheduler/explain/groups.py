"""Rejected nodes, grouped by what blocks them."""

from typing import NamedTuple

import numpy as np

from scheduler.explain.blocker import Blocker
from scheduler.explain.judgement import Judgement


class NodeGroup(NamedTuple):
    #: Nearest first.
    rows: list[int]
    names: list[str]
    blockers: list[Blocker]

    def reasons(self) -> list[str]:
        return [blocker.reason(self.rows) for blocker in self.blockers]


def node_groups(judgement: Judgement) -> list[NodeGroup]:
    """The nearest miss first. Blockers that hold for every node alike are left out."""
    by_row, distances = judgement.nodes.by_row, judgement.distances.tolist()
    blocked_by: dict[int, list[int]] = {}
    for index, blocker in enumerate(judgement.blockers):
        for row in [] if blocker.nodes is None else np.flatnonzero(blocker.nodes).tolist():
            blocked_by.setdefault(row, []).append(index)
    alike: dict[tuple[int, ...], list[int]] = {}
    for row in sorted(blocked_by, key=lambda row: (distances[row], by_row[row].name)):
        alike.setdefault(tuple(blocked_by[row]), []).append(row)
    return [
        NodeGroup(
            rows, [by_row[row].name for row in rows], [judgement.blockers[i] for i in indexes]
        )
        for indexes, rows in alike.items()
    ]
