"""Finding the nearest miss.

The nodes that a pod was meant for are those that it selects and, of these, the ones with the
least sum of distances for *lasting* obstacles, which do not depend on other pods:

    -5  a taint whose toleration has a slip     30  no label for a topologyKey
    10  a cordon, or a taint for a condition    40  a pool's taint
    15  a taint tolerated with another value   150  the control plane's taint
    20  too small, even when empty             180  out of a volume's reach
                                               200  none of a requested resource

Only the order and rough ratios matter. *Passing* obstacles, which other pods put up, play no
part in the choice and are named only where no lasting one is left. That keeps a hint steady.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from scheduler.diagnosis.hints import company, remedies, room, storage, tainted
from scheduler.diagnosis.hints.members import apart_from_its_gang
from scheduler.diagnosis.hints.message import cut
from scheduler.diagnosis.hints.scene import Clause, Obstacle, Place, Scene
from scheduler.diagnosis.hints.selection import why_unselected
from scheduler.framework.runner import Framework
from scheduler.model.pod import Pod
from scheduler.model.resources import is_extended
from scheduler.model.text import printable
from scheduler.plugins.node_affinity import NodeAffinity
from scheduler.plugins.node_name import NodeName
from scheduler.state.trial import Trial
from scheduler.state.vectors import Mask

#: A further clause is added only within the first limit. The second cuts even a lone one.
_SHORT = 280
_MOST_BYTES = 400


def hint(framework: Framework, pod: Pod, *, redact: bool) -> str:
    """Return a printable hint, or "" if the pod fits or there is nothing to add to the reasons.

    It never describes a pod of another namespace. Redacted, it names only what is in the pod, in
    its namespace's pods and claims, or in `well_known`, and ends with what to do. It then asks of
    a node only what a filter asks: whether it has exactly what the pod names. To say that a name
    nearly matches a hidden one would let a tenant spell that out, a letter at a time.

    The cluster is left as it was.
    """
    with Trial(framework.cluster) as trial:
        trial.withdraw_nomination(pod.uid)
        pod = apart_from_its_gang(framework, pod, trial)
        evaluation = framework.filter(pod)
        if len(evaluation.rows) and (rivals := framework.nominated_pods_for(pod)):
            trial.add_nominated(rivals)
            evaluation = framework.filter(pod)
        if len(evaluation.rows) or not framework.cluster.nodes:
            return ""
        return _text(_clauses(Scene(framework, pod, evaluation, redact)), advise=redact)


def _text(clauses: Iterable[Clause], *, advise: bool) -> str:
    """Return one sentence of facts and, to `advise`, as many of their remedies as have room."""
    text, advice = "", []
    for fact, remedy in (clause for clause in clauses if clause.fact):
        longer = f"{text}; {fact}" if text else fact
        if text and len(longer) > _SHORT:
            break
        text = longer
        if advise and remedy not in advice:
            advice.append(remedy)
    if not text:
        return ""
    # A long fact gives way to the first remedy.
    first = f" {advice[0]}" if advice else ""
    text = cut(printable(f"{text}."), _MOST_BYTES - len(first)) + first
    for remedy in advice[1:]:
        if len(f"{text} {remedy}".encode()) <= _MOST_BYTES:
            text += f" {remedy}"
    return text


def _clauses(scene: Scene) -> Iterator[Clause]:
    for plugin, (reason, nodes, *_) in scene.evaluation.rejections:
        if nodes is None and not isinstance(plugin, NodeAffinity):
            yield from storage.why_unready(scene, reason)
            return
    allowed = scene.cluster.nodes.present & ~scene.rejected_by(NodeName)
    selected = allowed & ~scene.rejected_by(NodeAffinity)
    if not allowed.any():
        yield Clause(f"no node is named {scene.pod.node_name}", remedies.NODE_NAME)
    elif selected.any():
        meant, obstacles = _nearest(scene, company.with_company(scene, selected))
        yield from _lasting(scene, meant, obstacles) if obstacles else _passing(scene, meant)
    elif scene.pod.node_name and scene.cluster.nodes.selected_by(scene.pod.spec).any():
        fact = f"the pod's node affinity or selector rules out its nodeName, {scene.pod.node_name}"
        yield Clause(fact, remedies.NODE_NAME)
    else:
        miss = why_unselected(scene)
        yield from miss.clauses
        if miss.meant is not None:
            yield from _lasting(scene, *_nearest(scene, miss.meant))


def _nearest(scene: Scene, among: Mask) -> tuple[Mask, list[Obstacle]]:
    """The nearest nodes, and the lasting obstacles that they all share."""
    obstacles = [
        *tainted.obstacles(scene),
        *room.lasting(scene),
        *storage.lasting(scene),
        *company.lasting(scene),
    ]
    distances = np.where(among, 0.0, np.inf)
    for obstacle in obstacles:
        distances += obstacle.nodes * obstacle.distance
    meant, shared = distances == distances.min(), []
    for obstacle in obstacles:
        if (barred := meant & obstacle.nodes).any():
            meant = obstacle.focus(barred)
            shared.append(obstacle)
    return meant, shared


def _lasting(scene: Scene, meant: Mask, obstacles: list[Obstacle]) -> Iterator[Clause]:
    place = _place(scene, meant) or Place(meant, *["the nodes that suit it best"] * 2)
    for obstacle in obstacles:
        yield (clause := obstacle.on(place))
        if place.every in clause.fact or place.any in clause.fact:
            place = _again(place)


def _passing(scene: Scene, meant: Mask) -> Iterator[Clause]:
    """The first obstacle that is on all of the nodes, or else those that are between them."""
    obstacles = [*room.passing(scene), *storage.passing(scene), *company.passing(scene)]
    for obstacle in obstacles:
        if not (meant & ~obstacle.nodes).any():
            usable = "node that it can use"
            yield obstacle.on(
                _place(scene, meant) or Place(meant, f"every {usable}", f"any {usable}")
            )
            return
    left, words = meant, "some nodes"
    for obstacle in obstacles:
        if (barred := left & obstacle.nodes).any():
            yield obstacle.on(Place(barred, words, words))
            left, words = left & ~barred, "other nodes"


def _place(scene: Scene, meant: Mask) -> Place | None:
    """A plain description of exactly these nodes, if there is one."""
    nodes, spec = scene.cluster.nodes, scene.pod.spec
    if np.count_nonzero(meant) == 1 and not scene.redact:
        name = f"node {nodes.by_row[int(np.argmax(meant))].name}"
        return Place(meant, name, name)
    groups = {"node": nodes.present, "node that it selects": nodes.selected_by(spec)}
    for resource, _ in spec.requests.actual:
        if is_extended(resource):
            groups[f"node with {resource}"] = scene.cluster.resources[resource].allocatable > 0
    for words, group in groups.items():
        if np.array_equal(group, meant):
            return Place(meant, f"every {words}", f"any {words}")
    return None


def _again(place: Place) -> Place:
    words = "that node" if place.every.startswith("node ") else "those nodes"
    return Place(place.nodes, words, words)
