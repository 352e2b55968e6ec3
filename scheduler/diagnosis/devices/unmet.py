"""The nodes that lack a pod's devices, sorted by what is in the way. Like nodes share one look."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from scheduler.diagnosis.devices.obstacle import Cause, Found, Inspector, Obstacle, Tally
from scheduler.diagnosis.devices.supply import digests, unhurried
from scheduler.model.pod import Pod
from scheduler.plugins.dynamic_resources.facts import CannotAllocate
from scheduler.plugins.dynamic_resources.inventory import Keys
from scheduler.plugins.dynamic_resources.matching import Criteria, mixed
from scheduler.plugins.dynamic_resources.pools import UNUSED
from scheduler.plugins.dynamic_resources.table import DeviceTable, claim_names
from scheduler.state.cluster import Cluster
from scheduler.state.vectors import Indexes, Mask, Vector


class Unmet(NamedTuple):
    """The fact that one obstacle keeps a pod's claims from some nodes."""

    obstacle: Obstacle
    #: Its claim's name, which is empty for that of the pod's extended resources.
    claim: str
    #: Whether it would hold with no device in use.
    lasting: bool
    #: Each node's `Tally`, a row for each field.
    tallies: Indexes

    @property
    def missing(self) -> Vector:
        """For each node, which share of the devices it lacks, from 0 to 1."""
        share: Vector = np.clip(1 - self.tallies[0] / np.maximum(1, self.tallies[1]), 0, 1)
        return share

    def tally(self, row: int) -> Tally:
        """Return one node's."""
        return Tally(*self.tallies[:, row].tolist())


def unmet_on(
    cluster: Cluster, fact: CannotAllocate, mask: Mask, effort: int
) -> Iterator[tuple[Unmet, Mask]]:
    """Yield each obstacle with its nodes. `effort` bounds each of two passes; see `Inspector`."""
    table, specs = cluster.table(DeviceTable), [spec for _, spec in fact.claims]
    topology = table.inventory.topology()
    found: dict[tuple[Obstacle, bool], tuple[Unmet, Mask]] = {}

    def add(what: Found, rows: Indexes, *, lasting: bool) -> None:
        obstacle, tally = what
        if (obstacle, lasting) not in found:
            tallies = np.zeros((len(tally), len(mask)), np.intp)
            unmet = Unmet(obstacle, fact.claims[obstacle.claim][0], lasting, tallies)
            found[obstacle, lasting] = unmet, np.zeros_like(mask)
        unmet, nodes = found[obstacle, lasting]
        unmet.tallies[:, rows], nodes[rows], left[rows] = np.array(tally)[:, None], True, False

    parts, left, busy = _likeness(table, fact), mask.copy(), np.zeros_like(mask)
    inspector = Inspector(table, specs, effort)
    for rows in _alike(topology.sum_by_node(parts), mask, fact.lacking, inspector):
        node = fact.devices_on(int(rows[0]))
        if lasting := inspector.inspect(node._replace(usage=dict.fromkeys(node.usage, UNUSED))):
            add(lasting, rows, lasting=True)
        else:
            busy[rows] = True
    in_use = topology.sum_by_node(mixed([parts, topology.usage]))
    inspector.effort = effort
    # What is held for nominated pods shows only in `lacking`.
    for rows in _alike(in_use + fact.lacking.astype(np.int64), busy, fact.lacking, inspector):
        if passing := inspector.inspect(fact.devices_on(int(rows[0]))):
            add(passing, rows, lasting=False)
    for rest, is_lasting in ((left & busy, False), (left & ~busy, True)):
        if rest.any():
            add((Obstacle(Cause.UNKNOWN), Tally()), np.flatnonzero(rest), lasting=is_lasting)
    return iter(found.values())


def _likeness(table: DeviceTable, fact: CannotAllocate) -> Keys:
    """Return for each part of a pool a number that is equal where the claims see no difference."""
    topology, specs = table.inventory.topology(), [spec for _, spec in fact.claims]
    requests = {each for spec in specs for options in spec.requests for each in options}
    criteria = {Criteria.of(each, table.classes[each.device_class]) for each in requests}
    attributes = {each.attribute for spec in specs for each in spec.constraints}
    patterns = (table.matcher.patterns(each, topology, unhurried) for each in attributes)
    return mixed([topology.shapes, *(digests(table, each) for each in criteria), *patterns])


def _alike(keys: Keys, among: Mask, lacking: Vector, inspector: Inspector) -> Iterator[Indexes]:
    """Yield the rows of each key, first those that lack least, while the effort lasts."""
    rows = np.flatnonzero(among)
    rows = rows[np.argsort(lacking[rows], kind="stable")]
    while len(rows) and inspector.effort > 0:
        same = keys[rows] == keys[rows[0]]
        yield rows[same]
        rows = rows[~same]


def source_of(pod: Pod, claim: str) -> str:
    """Return what a pod's author calls one of its claims: "claim a", or "template b"."""
    templates = {each.name: each.resource_claim_template_name for each in pod.spec.resource_claims}
    for entry, name, generated in claim_names(pod):
        if generated and name == claim:
            return f"template {templates[entry]}"
    return f"claim {claim}" if claim else "the pod's extended resources"
