"""Dynamic Resource Allocation once more: by brute force, over raw manifests, sharing no code.

    oracle = DeviceOracle(*manifests)     # Any kinds. Later: update(manifest), delete(manifest).
    oracle.allocate(pod, "n1")            # {claim's name: allocation}, or None if there is none.
    oracle.feasible(pod)                  # Nodes' names. The ordinary hard rules count too.
    oracle.extended(pod, "n1")            # The extended resources that devices must serve there.
    allocation_faults(oracle, claim, "n1")    # What is wrong with one stored allocation.
    alternative_faults(oracle, claims, "n1")  # Which requests passed over an alternative.
    pod_faults(oracle, pod, "n1")             # Why the pod's claims are not ready for its Binding.
    overuse(oracle), leaks(oracle)            # Over all claims.

The checks return lists of sentences, empty if all is well. `alternatives(allocation)` gives
the requests that an allocation chose; those of `allocate` are the earliest that can be had. A
scheduler may rightly choose later ones, so judge its choice with `alternative_faults`.
"""

from testkit.device_oracle.checks import (
    allocation_faults,
    alternative_faults,
    leaks,
    overuse,
    pod_faults,
)
from testkit.device_oracle.search import EXTENDED, DeviceOracle, alternatives
from testkit.device_oracle.selectors import UndecidableError

__all__ = [
    "EXTENDED",
    "DeviceOracle",
    "UndecidableError",
    "allocation_faults",
    "alternative_faults",
    "alternatives",
    "leaks",
    "overuse",
    "pod_faults",
]
