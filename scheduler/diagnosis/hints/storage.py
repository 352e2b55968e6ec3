"""Claims and volumes. kube-scheduler's reasons seldom say which claim they are about."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from scheduler.diagnosis.hints import remedies
from scheduler.diagnosis.hints.scene import Clause, Obstacle, Place, Scene
from scheduler.diagnosis.hints.selection import spell_selector
from scheduler.diagnosis.hints.spelling import correction
from scheduler.diagnosis.quantities import spell_amount
from scheduler.framework.filter import Filter
from scheduler.model.mounts import ClaimUse, Mounts
from scheduler.model.selectors import NOTHING
from scheduler.plugins.volumes.binding import VolumeBinding
from scheduler.plugins.volumes.limits import NodeVolumeLimits
from scheduler.plugins.volumes.records import Claim
from scheduler.plugins.volumes.restrictions import VolumeRestrictions
from scheduler.plugins.volumes.table import VolumeTable
from scheduler.plugins.volumes.zone import VolumeZone
from scheduler.state.vectors import Mask

_OUT_OF_REACH = 180
# Arbitrary. Each claim is put to the filters alone.
_MOST_CLAIMS = 8


def why_unready(scene: Scene, reason: str) -> Iterator[Clause]:
    """For a pod that is rejected before any node is looked at."""
    volumes = scene.cluster.table(VolumeTable)
    if "unbound immediate" in reason:
        claims = volumes.claims_of(scene.pod)
        claim = next(c for c in claims if not (c.bound or volumes.waits_for_a_node(c)))
        yield Clause(_unbound(scene, claim), remedies.UNBOUND)
    for namespace, name in (use.key for use in scene.pod.spec.mounts.claims):
        if reason == f'persistentvolumeclaim "{name}" not found':
            clause = f"namespace {namespace} has no claim {name}"
            if better := correction(name, [claim.name for claim in _claims_at_home(scene)]):
                yield Clause(f"{clause} (did you mean {better}?)", remedies.NO_CLAIM)
            elif scene.redact:
                yield Clause(clause, remedies.NO_CLAIM)
            return


def _claims_at_home(scene: Scene) -> list[Claim]:
    claims, namespace = scene.cluster.table(VolumeTable).claims, scene.pod.namespace
    return [claim for claim in claims.values() if claim.namespace == namespace]


def _unbound(scene: Scene, claim: Claim) -> str:
    """The claim's own events say too whether its StorageClass exists."""
    clause, classes = f"claim {claim.name} is not bound", scene.cluster.table(VolumeTable).classes
    name = claim.flavor.storage_class
    if claim.volume_name:
        return f"{clause} to the volume that it names, {claim.volume_name}"
    if not name:
        return f"{clause}, and has no storageClassName to provision a volume with"
    if name in classes:
        clause += f": StorageClass {name} has yet to provide a volume"
        return clause if scene.redact else f"{clause}; see the claim's events"
    if scene.redact:
        better = correction(
            name, {c.flavor.storage_class for c in _claims_at_home(scene) if c.bound}
        )
    else:
        better = correction(name, classes)
    clause += f", and its StorageClass {name} does not exist"
    return f"{clause} (did you mean {better}?)" if better else clause


def lasting(scene: Scene) -> Iterator[Obstacle]:
    for plugin in (VolumeBinding, VolumeZone):
        unexplained = scene.rejected_by(plugin)
        for use, reason, nodes in _by_claim(scene, plugin):
            claim = scene.cluster.table(VolumeTable).claims[use.key]
            unexplained = unexplained & ~nodes
            say = partial(_out_of_reach, scene, claim, reason)
            remedy = remedies.OUT_OF_REACH if claim.bound else remedies.NO_VOLUME
            yield Obstacle(nodes, say, remedy, _OUT_OF_REACH)
        yield Obstacle(
            unexplained,
            lambda place: f"the pod's claims cannot all get a volume on {place.any}",
            remedies.check("spec.volumes"),
            _OUT_OF_REACH,
        )


def passing(scene: Scene) -> Iterator[Obstacle]:
    for use, _, nodes in _by_claim(scene, VolumeRestrictions):
        yield Obstacle(nodes, partial(_in_use, scene, use), remedies.IN_USE)
    yield Obstacle(
        scene.rejected_by(VolumeRestrictions),
        lambda place: f"a disk that the pod mounts is in use on {place.every}",
        remedies.IN_USE,
    )
    yield Obstacle(
        scene.rejected_by(NodeVolumeLimits),
        lambda place: f"the pod's volumes would exceed the attach limit on {place.every}",
        remedies.ATTACH_LIMIT,
    )


def _by_claim(scene: Scene, kind: type[Filter]) -> Iterator[tuple[ClaimUse, str, Mask]]:
    if not scene.rejected_by(kind).any():
        return
    pod = scene.pod
    plugin = next(each for each in scene.framework.filters if isinstance(each, kind))
    for use in pod.spec.mounts.claims[:_MOST_CLAIMS]:
        alone = replace(pod, spec=replace(pod.spec, mounts=Mounts(claims=(use,))))
        for reason, nodes, *_ in plugin.filter(alone):
            if nodes is not None:
                yield use, reason, nodes


def _out_of_reach(scene: Scene, claim: Claim, reason: str, place: Place) -> str:
    if not claim.bound:
        size = spell_amount("storage", claim.size)
        asks = f" ({size}, StorageClass {claim.flavor.storage_class})"
        if "free storage" in reason:
            return f"there is not enough storage for claim {claim.name}{asks} on {place.any}"
        return f"claim {claim.name}{asks} cannot get a volume on {place.any}"
    volume = scene.cluster.table(VolumeTable).volumes.get(claim.volume_name)
    if volume is None:
        return f"the volume of claim {claim.name} does not exist"
    clause = f"the volume of claim {claim.name} cannot be mounted on {place.any}"
    if scene.redact or "node affinity" not in reason or len(volume.topology) != 1:
        return clause
    (needs,) = volume.topology
    telling = needs.requirements and needs != NOTHING
    return f"{clause} (it needs {spell_selector(needs)})" if telling else clause


def _in_use(scene: Scene, use: ClaimUse, place: Place) -> str:
    users = scene.cluster.pods.select_with(use, scene.pod.namespace)
    user = scene.neighbour(users, scene.cluster.nodes.present)
    who = f"pod {user}" if user else "another pod"
    return f"claim {use.key[1]} is ReadWriteOncePod, and {who} uses it"
