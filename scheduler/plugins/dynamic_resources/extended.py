"""The claim that Berth makes for a pod whose extended resources a DeviceClass serves."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from scheduler.model.device_use import ExtendedRequest
from scheduler.model.pod import Pod
from scheduler.model.wire import RequestMapping
from scheduler.plugins.dynamic_resources.claims import ClaimSpec, Request

_SUFFIX = "-extended-resources-"
# The API server cuts a `generateName` to this.
_LONGEST_PREFIX = 58


class ExtendedClaim(NamedTuple):
    """The claim that serves a pod's extended resources on some nodes."""

    spec: ClaimSpec
    mappings: tuple[RequestMapping, ...]


def extended_claim_name(pod: Pod) -> tuple[str, str]:
    """Return the `generateName` of a pod's extended claim, and its name.

    The pod's UID decides the name, so a create that is repeated makes no second claim.
    """
    prefix = f"{pod.name}{_SUFFIX}"
    unique = hashlib.blake2b(pod.uid.encode(), digest_size=5).hexdigest()
    return prefix, prefix[:_LONGEST_PREFIX].rstrip(".") + unique


@lru_cache(maxsize=128)
def extended_claim(
    asked: tuple[ExtendedRequest, ...], classes: tuple[tuple[str, str], ...], minor: int
) -> ExtendedClaim:
    """Return the claim for some containers' requests. `classes` pairs a resource with its class.

    Before Kubernetes 1.35 a pod's status can give a container only one request for a resource.
    """
    requests: list[Request] = []
    mappings: list[RequestMapping] = []
    for resource, device_class in classes:
        own = [each for each in asked if each.resource == resource]
        for container, served_by in _shared_out(own, device_class, requests, several=minor >= 35):
            mappings += (RequestMapping(container, resource, each.name) for each in served_by)
    in_order = sorted(requests, key=lambda each: [int(n) for n in each.name.split("-")[1::2]])
    return ExtendedClaim(ClaimSpec(tuple((each,) for each in in_order)), tuple(mappings))


def _shared_out(
    asked: Sequence[ExtendedRequest], device_class: str, requests: list[Request], *, several: bool
) -> Iterator[tuple[str, list[Request]]]:
    """Yield each container with the requests that serve it, and add those to `requests`.

    A plain init container has ended before any later container starts, so it borrows their devices.
    """
    later: list[Request] = []
    for each in reversed(asked):
        borrowed, lacking = [], each.count
        spare = [] if each.keeps_running else sorted(later, key=lambda one: one.count or 0)
        spare = [one for one in spare if several or (one.count or 0) >= lacking]
        while spare and lacking > 0:
            # The largest that is not too large, or else the smallest.
            fitting = sum((one.count or 0) <= lacking for one in spare)
            borrowed.append(request := spare.pop(max(0, fitting - 1)))
            lacking -= request.count or 0
        if lacking > 0:
            own = Request("container-{}-request-{}".format(*each.place), device_class, lacking)
            for target in (requests, later, borrowed):
                target.append(own)
        yield each.container, borrowed
