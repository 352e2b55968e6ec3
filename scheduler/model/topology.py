"""A gang's wish to run in one network domain, such as a rack."""

from collections.abc import Sequence

from scheduler.model.record import HashedRecord


class Topology(HashedRecord, frozen=True):
    """A rule that some of a gang's members run on nodes that have one value of a label."""

    #: That label. Where it is empty, `tier` picks one of the profile's `topologyKeys`.
    key: str = ""
    required: bool = True
    #: The members that it covers are those whose rule has the same name here.
    pod_set: str = ""
    #: A place in `topologyKeys`, from 1, or the name of one of them with or without its prefix.
    tier: int | str = ""
    #: Whether no other pod set with such a rule may be in the domain. The pods' affinity says so.
    exclusive: bool = False
    #: Whether its pod set is all that a PodGroup counts, as a LeaderWorkerSet's group is.
    whole: bool = False

    def label(self, topology_keys: Sequence[str]) -> str:
        """Return the node label that it means under these `topologyKeys`, or "" for none."""
        if self.key:
            return self.key
        if isinstance(self.tier, int):
            return topology_keys[self.tier - 1] if 0 < self.tier <= len(topology_keys) else ""
        return next((key for key in topology_keys if self.tier in (key, domain_word(key))), "")


def domain_word(label: str) -> str:
    """Return what messages call a domain of this node label: `rack` for `example.com/rack`."""
    word = label.rpartition("/")[2]
    return "node" if word == "hostname" else word
