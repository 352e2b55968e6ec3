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

    A plain init container has ended before any later container starts, so it borrows their devices,
    and those of the other plain ones. The one that lacks most goes first, and gets its own.
    """

    def add(each: ExtendedRequest, count: int) -> Request:
        name = "container-{}-request-{}".format(*each.place)
        requests.append(request := Request(name, device_class, count))
        return request

    lasting = {each: add(each, each.count) for each in asked if each.keeps_running}
    yield from ((each.container, [request]) for each, request in lasting.items())
    later = {
        each: [request for other, request in lasting.items() if other.place > each.place]
        for each in asked
        if not each.keeps_running
    }
    for_inits: list[Request] = []
    for each in sorted(later, key=lambda one: several * sum(map(_size, later[one])) - one.count):
        spare = (one for one in (*later[each], *for_inits) if several or _size(one) >= each.count)
        borrowed, lacking = _borrowed(sorted(spare, key=_size), each.count)
        if lacking > 0:
            for_inits.append(add(each, lacking))
            borrowed.append(for_inits[-1])
        yield each.container, borrowed


def _borrowed(spare: list[Request], count: int) -> tuple[list[Request], int]:
    """Return some of these requests, which are sorted, and how many devices they fall short by."""
    borrowed = []
    while spare and count > 0:
        # The largest that is not too large, or else the smallest.
        fitting = sum(_size(each) <= count for each in spare)
        borrowed.append(spare.pop(max(0, fitting - 1)))
        count -= _size(borrowed[-1])
    return borrowed, count


def _size(request: Request) -> int:
    return request.count or 0
