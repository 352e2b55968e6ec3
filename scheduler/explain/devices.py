"""The devices that a pod would get, and those that its scheduler would first take from it."""

from typing import NamedTuple

from scheduler.diagnosis.devices.unmet import source_of
from scheduler.diagnosis.devices.words import amount
from scheduler.framework.evaluation import Evaluation
from scheduler.framework.runner import Framework
from scheduler.model.pod import Pod
from scheduler.plugins.dynamic_resources.claims import AssumedClaim, ResourceClaim, Result
from scheduler.plugins.dynamic_resources.plugin import DynamicResources
from scheduler.plugins.dynamic_resources.table import DeviceTable, claim_names
from scheduler.snapshot.objects import Json


class Grant(NamedTuple):
    """One device, or a share of one, for a pod on a node."""

    node_name: str
    #: As `source_of` gives it.
    source: str
    result: Result

    @property
    def asker(self) -> str:
        """Whom it is for."""
        named = not self.source.startswith("the ")
        return f"request {self.result.request} of {self.source}" if named else self.source

    @property
    def device(self) -> str:
        """Its name, with what a share of it consumes."""
        amounts = (f"{amount(n)} of {name.rpartition('/')[2]}" for name, n in self.result.consumed)
        share = ", ".join(amounts)
        return self.result.device.name + (share and f" ({share})")

    def as_json(self) -> Json:
        """Return its entry of `devices` in `-o json`."""
        driver, pool, device = self.result.device
        where = {"node": self.node_name, "for": self.source, "request": self.result.request}
        return where | {"driver": driver, "pool": pool, "device": device}


def grants(framework: Framework, pod: Pod, node_name: str) -> list[Grant]:
    """Return the devices that a pod would get on a node that passed the filters."""
    if DynamicResources.name not in framework.profile.filters:
        return []
    reservation = framework.plugin(DynamicResources).reserve(pod, node_name)
    own = {name for _, name, _ in claim_names(pod)}
    return [
        Grant(node_name, source_of(pod, hold.claim[1] if hold.claim[1] in own else ""), result)
        for hold in (reservation.held_records() if reservation else ())
        if isinstance(hold, AssumedClaim)
        for result in hold.allocation.results
    ]


def given_back(framework: Framework, pod: Pod, evaluation: Evaluation) -> list[ResourceClaim]:
    """Return the claims that the scheduler deallocates, to try again, when the pod fits nowhere."""
    if len(evaluation.rows) or not framework.cluster.table(DeviceTable).concerns(pod):
        return []
    return [
        patch.stored
        for release in framework.releases(pod, evaluation.diagnosis.plugins)
        for patch in (release.patches if release.may_help else ())
        if isinstance(patch.stored, ResourceClaim)
        and isinstance(patch.edited, ResourceClaim)
        and patch.edited.deallocating
    ]
