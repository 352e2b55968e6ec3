"""What the volume filters give as the `detail` of their rejections."""

from typing import Literal

from scheduler.model.mounts import ClaimUse, Disk
from scheduler.model.record import Record
from scheduler.plugins.volumes.records import Claim, Volume


class MissingClaim(Record, frozen=True):
    """The fact that a claim which the pod mounts does not exist."""

    use: ClaimUse


class UnusableClaim(Record, frozen=True):
    """The fact that no node could mount a claim. It is "lost" too if its volume does not exist."""

    claim: Claim
    problem: Literal["lost", "terminating", "not owned", "past a limit"]


class UnboundClaim(Record, frozen=True):
    """The fact that a claim is not bound, and that binding it is not the scheduler's job."""

    claim: Claim


class UnreachableVolume(Record, frozen=True):
    """The fact that a node cannot mount the volume of a bound claim."""

    claim: Claim
    volume: Volume
    #: The zone or region label that says so, or "" where the volume's node affinity does.
    label: str = ""


class NoVolume(Record, frozen=True):
    """The fact that a claim which waits for a node cannot get a volume on this one."""

    claim: Claim
    problem: Literal["selected another node", "cannot be provisioned", "no capacity"]


class ClaimInUse(Record, frozen=True):
    """The fact that another pod uses a `ReadWriteOncePod` claim."""

    use: ClaimUse


class DiskInUse(Record, frozen=True):
    """The fact that a pod on the node uses an inline disk, in one of these conflicting ways."""

    conflicts: tuple[Disk, ...]


class AttachLimit(Record, frozen=True):
    """The fact that a driver cannot attach so many more volumes to a node."""

    driver: str
    count: int


class MissingDriver(Record, frozen=True):
    """The fact that a node lacks a CSI driver which the pod needs, and which forbids that."""

    driver: str


#: The facts that a claim has no volume which a node could mount.
CLAIM_FACTS = MissingClaim, UnusableClaim, UnboundClaim, UnreachableVolume, NoVolume
