"""The phrases about devices that explain and the hints share."""

from scheduler.diagnosis.devices.obstacle import Cause, Obstacle, Tally
from scheduler.diagnosis.devices.unmet import Unmet, source_of
from scheduler.model.pod import Pod
from scheduler.plugins.dynamic_resources.allocation import quantity
from scheduler.plugins.dynamic_resources.claims import Constraint, Request


def amount(thousandths: int) -> str:
    """Return an amount of a capacity as a quantity, such as 40Gi or 10G."""
    text = quantity(thousandths)
    for suffix, zeros in (("T", 12), ("G", 9), ("M", 6)):
        if text.endswith("0" * zeros):
            return text[:-zeros] + suffix
    return text


def asker(pod: Pod, claim: str, request: Request | None) -> str:
    """Return who asks for devices, as in "request gpu of template train"."""
    if request is None:
        return source_of(pod, claim)
    if not claim:
        return f"the pod's request for class {request.device_class}"
    return f"request {request.name} of {source_of(pod, claim)}"


def demand(constraint: Constraint) -> str:
    """Return what a constraint asks for, to follow "devices"."""
    return f"{'that differ in' if constraint.distinct else 'with the same'} {constraint.attribute}"


def how_near(unmet: Unmet, tally: Tally) -> str:
    """Return what a node has, to follow "has": "3 free devices that match, and 4 are needed"."""
    usable, needed, _ = tally
    free = "" if unmet.lasting else "free "
    free = "untainted " if unmet.obstacle.cause is Cause.TAINT else free
    devices = f"{usable or 'no'} {free}device{'s' * (usable > 1)}"
    words = f"{devices} {_qualifier(unmet.obstacle, usable)}"
    if unmet.obstacle.cause is Cause.COUNTER:
        words = f"room for {usable or 'none'} of the devices that match"
    if usable >= needed:
        return f"{words}, but not in a combination that meets every request"
    return f"{words}, and {needed} {'is' if needed == 1 else 'are'} needed"


def _qualifier(obstacle: Obstacle, usable: int) -> str:
    ending = "es" * (usable <= 1)
    if isinstance(constraint := obstacle.what, Constraint):
        how = "that differ in it" if constraint.distinct else "with the same value"
        return how if usable > 1 else "for each value" if usable else "with that attribute"
    if obstacle.cause is Cause.SHARES:
        return "with enough left"
    return f"that match{ending}{' any request' * (obstacle.cause is Cause.TOGETHER)}"
