"""Resources and host ports."""

from collections.abc import Iterator
from functools import partial

from scheduler.diagnosis.hints import remedies, well_known
from scheduler.diagnosis.hints.scene import Obstacle, Place, Scene
from scheduler.diagnosis.hints.spelling import correction
from scheduler.diagnosis.quantities import in_bytes, spell_amount
from scheduler.model.pod import ANY_ADDRESS, HostPort
from scheduler.model.resources import CPU, PODS
from scheduler.plugins.node_ports import NodePorts
from scheduler.plugins.node_resources_fit import NodeResourcesFit
from scheduler.state.index_keys import IndexKey, PortInUse
from scheduler.state.vectors import Mask

_TOO_SMALL = 20
_NOT_OFFERED = 200
#: Whole cores in round numbers from here on look like millicores that lack their `m`.
_MANY_CORES, _ROUND = 100, 50


def lasting(scene: Scene) -> Iterator[Obstacle]:
    """What would stop the pod on an empty node too."""
    for name, amount, short in _shortages(scene):
        allocatable = scene.cluster.resources[name].allocatable
        absent = short & (allocatable == 0)
        if name != PODS:
            remedy = remedies.check(remedies.REQUESTS)
            yield Obstacle(absent, partial(_not_offered, scene, name), remedy, _NOT_OFFERED)
            small = short & ~absent & (allocatable < amount)
            yield Obstacle(small, partial(_too_small, scene, name, amount), remedy, _TOO_SMALL)


def passing(scene: Scene) -> Iterator[Obstacle]:
    """What other pods take up. No clause gives a free amount, which would change all the time."""
    for name, amount, short in _shortages(scene):
        remedy = remedies.TOO_MANY_PODS if name == PODS else remedies.FULL
        yield Obstacle(short, partial(_not_free, name, amount), remedy)
    if scene.rejected_by(NodePorts).any():
        for port in scene.pod.spec.host_ports:
            rivals: tuple[IndexKey, ...] = (port, HostPort(port.protocol, port.port, ANY_ADDRESS))
            if port.address == ANY_ADDRESS:
                rivals = (PortInUse(port.protocol, port.port),)
            for rival in rivals:
                taken = scene.cluster.pods.count_with(rival) > 0
                yield Obstacle(taken, partial(_port_taken, scene, port, rival), remedies.HOST_PORT)


def _shortages(scene: Scene) -> Iterator[tuple[str, int, Mask]]:
    short = dict(scene.rejections(NodeResourcesFit))
    for name, amount in (*scene.pod.spec.requests.actual, (PODS, 1)):
        reason = "Too many pods" if name == PODS else f"Insufficient {name}"
        if reason in short:
            yield name, amount, short[reason]


def _request(name: str, amount: int) -> str:
    return f"the pod requests {spell_amount(name, amount)} {'of ' * in_bytes(name)}{name}"


def _not_offered(scene: Scene, name: str, place: Place) -> str:
    resources = scene.cluster.resources
    if resources[name].allocatable.any():
        return f"the pod requests {name}, which is not offered on {place.any}"
    better = correction(name, well_known.RESOURCES if scene.redact else resources.names)
    clause = f"the pod requests {name}, which no node offers"
    return f"{clause} (did you mean {better}?)" if better else clause


def _too_small(scene: Scene, name: str, amount: int, place: Place) -> str:
    if scene.redact:
        clause = f"{_request(name, amount)}, more than is allocatable on {place.any}"
    else:
        most = scene.cluster.resources[name].allocatable[place.nodes].max()
        clause = (
            f"{_request(name, amount)}, {spell_amount(name, amount - most)} more than is "
            f"allocatable on {place.any} (at most {spell_amount(name, most)})"
        )
    cores = amount // 1000
    if name == CPU and cores >= _MANY_CORES and not amount % (1000 * _ROUND):
        return f"{clause}: that is whole cores, and millicores are written {cores}m"
    return clause


def _not_free(name: str, amount: int, place: Place) -> str:
    if name == PODS:
        return f"the limit on the number of pods is reached on {place.every}"
    return f"{_request(name, amount)}, more than is free on {place.any}"


def _port_taken(scene: Scene, port: HostPort, rival: IndexKey, place: Place) -> str:
    holders = scene.cluster.pods.select_with(rival, scene.pod.namespace)
    holder = scene.neighbour(holders, place.nodes)
    clause = f"host port {port.port}/{port.protocol} is taken on {place.every}"
    return f"{clause} (pod {holder} uses it)" if holder else clause
