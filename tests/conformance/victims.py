"""Whether the two schedulers must evict the same pods, judged without any of Berth's code."""

import json
from typing import NamedTuple

from kubernetes.utils import parse_quantity

from testkit.generate.storage import is_local
from testkit.reference.verdict import Difference
from tests.conformance.recording import Fact

_BUDGET = "PodDisruptionBudget"
_KINDS = ("Node", "Pod", "PersistentVolumeClaim", "PersistentVolume", _BUDGET)


class Placed(NamedTuple):
    name: str
    node: str
    priority: int
    #: A pod that has not started sorts last.
    started: str
    pinned: bool
    budgeted: bool


class Scene(NamedTuple):
    """The cluster when a pod was asked about: manifests by kind, then by namespace and name."""

    pod: dict
    objects: dict[str, dict[str, dict]]

    def placed(self):
        return {
            name: Placed(
                name,
                pod["spec"]["nodeName"],
                pod["spec"].get("priority", 0),
                pod["status"].get("startTime", "never"),
                self._is_pinned(pod),
                any(_covers(budget, pod) for budget in self.objects[_BUDGET].values()),
            )
            for name, pod in self.objects["Pod"].items()
        }

    def _is_pinned(self, pod):
        """In the two ways in which the generator pins a placed pod."""
        metadata = pod["metadata"]
        if any(owner["kind"] == "DaemonSet" for owner in metadata.get("ownerReferences", ())):
            return True
        for source in pod["spec"].get("volumes", ()):
            name = source.get("persistentVolumeClaim", {}).get("claimName")
            claim = self.objects["PersistentVolumeClaim"].get(f"{metadata['namespace']}/{name}")
            volume = claim and self.objects["PersistentVolume"].get(claim["spec"].get("volumeName"))
            if volume and is_local(volume):
                return True
        return False


def preemptions(recording):
    """Yield the number, verdict and scene of each question in which kube-scheduler preempted."""
    objects = {kind: {} for kind in _KINDS}
    number = 0
    for step in recording.steps:
        if not isinstance(step, Fact):
            number += 1
            if step.verdict.nominated:
                snapshot = {kind: dict(named) for kind, named in objects.items()}
                yield number, step.verdict, Scene(json.loads(bytes(step.pod)), snapshot)
        elif step.kind in objects:
            manifest = json.loads(bytes(step.data))
            metadata = manifest["metadata"]
            name = "/".join(filter(None, (metadata.get("namespace"), metadata["name"])))
            objects[step.kind][name] = manifest
            if step.gone:
                del objects[step.kind][name]


def set_aside(recording):
    """By question number: the documented difference that may change the choice of victims."""
    return {
        number: difference
        for number, verdict, scene in preemptions(recording)
        if (difference := _difference(verdict, scene))
    }


def _difference(verdict, scene):
    placed = scene.placed()
    priority = scene.pod["spec"]["priority"]
    lower = [p for p in placed.values() if p.priority < priority and p.node in verdict.candidates]
    # Any two differ in priority or start, which orders both a node's pods and the nodes.
    assert len({(p.priority, p.started) for p in lower}) == len(lower), "the choice is undetermined"
    victims = {node: [placed[name] for name in names] for node, names in verdict.candidates.items()}
    if any(_is_discounted_twice(scene.objects["Pod"][p.name], scene.pod) for p in lower):
        return Difference.TERMINATING
    chosen = verdict.nominated
    if _pinning_reorders_pods(lower, victims) or _pinning_reorders_nodes(victims, chosen):
        return Difference.PINNED
    return None


def _is_discounted_twice(placed, preemptor):
    """A terminating pod is not counted, yet kube-scheduler subtracts it in a trial eviction."""
    metadata = placed["metadata"]
    return (
        "deletionTimestamp" in metadata
        and metadata["namespace"] == preemptor["metadata"]["namespace"]
        and any(
            _selects(constraint.get("labelSelector"), metadata.get("labels", {}))
            for constraint in preemptor["spec"].get("topologySpreadConstraints", ())
            if constraint["whenUnsatisfiable"] == "DoNotSchedule"
        )
    )


def _pinning_reorders_pods(pods, victims):
    """Putting back sooner a pod that stays anyway changes nothing, unless it uses up a budget."""
    return any(
        (one.node, one.priority) == (other.node, other.priority) and other.started < one.started
        for one in pods
        if one.pinned and (one.budgeted or one in victims[one.node])
        for other in pods
        if not other.pinned
    )


def _pinning_reorders_nodes(victims, chosen):
    def cost(pods):
        priorities = [pod.priority for pod in pods]
        return max(priorities), sum(priorities), len(priorities)

    def pinned(pods):
        return sum(pod.pinned for pod in pods)

    own = victims[chosen]
    return any(cost(pods) == cost(own) and pinned(pods) < pinned(own) for pods in victims.values())


def had_the_resources(verdict, scene):
    """If so, the victims are for the sake of some other filter."""
    node = verdict.nominated
    pods = [scene.pod, *(p for p in scene.objects["Pod"].values() if p["spec"]["nodeName"] == node)]
    asked = [
        {"pods": 1} | p["spec"]["containers"][0]["resources"].get("requests", {}) for p in pods
    ]
    room = scene.objects["Node"][node]["status"]["allocatable"]
    return all(
        sum(parse_quantity(each.get(name, 0)) for each in asked)
        <= parse_quantity(room.get(name, 0))
        for name, amount in asked[0].items()
        if parse_quantity(amount)
    )


def violates_a_budget(verdict, scene):
    """Whether the victims alone are more than some budget allows."""
    victims = [scene.objects["Pod"][name] for name in verdict.victims]
    return any(
        sum(_covers(budget, victim) for victim in victims) > budget["status"]["disruptionsAllowed"]
        for budget in scene.objects[_BUDGET].values()
    )


def _covers(budget, pod):
    metadata = pod["metadata"]
    return (
        "labels" in metadata
        and metadata["namespace"] == budget["metadata"]["namespace"]
        and metadata["name"] not in budget["status"].get("disruptedPods", ())
        and _selects(budget["spec"].get("selector"), metadata["labels"])
    )


def _selects(selector, labels):
    """An empty selector counts no pod, whether in a budget or in a spread constraint."""

    def holds(key, operator, values=None):
        found = key in labels and (values is None or labels[key] in values)
        return found == (operator in ("In", "Exists"))

    return bool(selector) and (
        selector.get("matchLabels", {}).items() <= labels.items()
        and all(holds(**each) for each in selector.get("matchExpressions", ()))
    )
