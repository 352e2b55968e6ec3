"""The release of Kubernetes whose rules apply, and the feature gates that follow from it."""

from typing import Final

from msgspec import field

from scheduler.model.record import Record

#: The minor version whose rules apply where a cluster's is older, or is not known.
BASELINE = 34
#: The newest minor version whose rules Berth knows.
NEWEST_KNOWN = 37

NOMINATED_NODE_NAME_FOR_EXPECTATION: Final = "NominatedNodeNameForExpectation"
STORAGE_CAPACITY_SCORING: Final = "StorageCapacityScoring"

#: kube-scheduler's gates that no object gives away, with the minor version that turns each on.
#: A gated field needs no entry: an API server drops it while its gate is off.
GATES = {
    NOMINATED_NODE_NAME_FOR_EXPECTATION: 35,
    STORAGE_CAPACITY_SCORING: 37,
}


class Features(Record, frozen=True):
    """What decides the rules that differ between releases of Kubernetes.

    It changes when the control plane is upgraded, so read `cluster.features` at each use.
    """

    #: The minor version that the API server emulates: 36 for Kubernetes 1.36.
    minor: int = BASELINE
    #: The configuration's `featureGates`, which override the version.
    gates: dict[str, bool] = field(default_factory=dict)
    #: The configuration's `acceptedPodFields`: fields of a later release that Berth may ignore.
    accepted_fields: frozenset[str] = frozenset()

    @property
    def newer_than_known(self) -> bool:
        """Whether the API server may have fields and rules that Berth has never heard of."""
        return self.minor > NEWEST_KNOWN

    def enabled(self, gate: str) -> bool:
        """Return whether one of `GATES` is on."""
        return self.gates.get(gate, self.minor >= GATES[gate])
