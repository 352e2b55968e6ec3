"""A Berth plugin that keeps GPU pods on racks with power to spare."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from berth_scheduler import Filter, Kind, Pod, Rejection, Scorer


class Rack(Struct):
    """The `spec` of a Rack."""

    watts: int = 0  # Spare power.


RACKS = Kind("example.com/v1", "Rack", "racks", spec=Rack)


class RackPower(Filter, Scorer):
    """Rejects racks with too little spare power for a GPU pod, and prefers those with more."""

    watches = (RACKS,)

    class Args(Struct):
        minimum: int = 700

    args: Args

    def spare(self) -> NDArray[np.float64]:
        """Return the spare watts of each node's rack. A node in no known rack has none."""
        racks = self.cluster.objects(RACKS)
        column = self.cluster.nodes.label("example.com/rack")
        return column.map(lambda name: racks.get(name, Rack()).watts)

    def filter(self, pod: Pod) -> Iterator[Rejection]:
        if "nvidia.com/gpu" in pod.requests:
            yield Rejection("node(s) lacked power", self.spare() < self.args.minimum)

    def score(self, pod: Pod, rows: NDArray[np.intp]) -> NDArray[np.float64] | None:
        if "nvidia.com/gpu" not in pod.requests:
            return None
        return (self.spare()[rows] // 100).clip(0, 100)
