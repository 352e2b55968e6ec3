"""Reports the devices that are given out twice, which Berth cannot stop another allocator doing."""

import logging
from collections.abc import Callable

from scheduler.engine.engine import Engine
from scheduler.model.pod import Pod
from scheduler.model.text import printable
from scheduler.plugins.dynamic_resources.conflicts import conflicts
from scheduler.plugins.dynamic_resources.devices import DeviceId
from scheduler.plugins.dynamic_resources.table import DeviceTable

logger = logging.getLogger(__name__)

#: Seconds for which a conflict must last. Berth withdraws one that it sees before its Binding.
_LASTING = 3.0


class DeviceConflicts:
    """The conflicts that have lasted. `warn` records an event with a reason and a note."""

    def __init__(self, engine: Engine, warn: Callable[[Pod, str, str], None]) -> None:
        self._engine, self._warn = engine, warn
        self._first_seen: dict[DeviceId, float] = {}
        self.devices: set[DeviceId] = set()

    def review(self) -> None:
        """Look for conflicts, and report each once: in the log, and on the pods that it hits."""
        cluster = self._engine.cluster
        found, now = conflicts(cluster.table(DeviceTable)), cluster.clock()
        self._first_seen = {each.device: self._first_seen.get(each.device, now) for each in found}
        self.devices &= self._first_seen.keys()
        for device, claims in found:
            if device not in self.devices and now >= self._first_seen[device] + _LASTING:
                self.devices.add(device)
                names = ", ".join(f"{claim.namespace}/{claim.name}" for claim in claims)
                logger.error(
                    "%s", printable(f"Device {device} is overbooked by the claims {names}")
                )
                note = (
                    f"Claims hold more of device {device} than there is. Two schedulers may be "
                    "allocating from its pool; berth audit lists the claims."
                )
                uids = {each.uid for claim in claims for each in claim.reserved_for}
                for pod in filter(None, map(cluster.pods.get, sorted(uids))):
                    self._warn(pod, "DeviceConflict", note)
