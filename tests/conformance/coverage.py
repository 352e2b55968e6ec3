"""How much of scheduling a recording exercised, judged by kube-scheduler's verdicts alone."""

import json
import re
from collections import Counter

from testkit.generate import vocabulary as v
from tests.conformance import victims
from tests.conformance.recording import Question

_SPREAD = "node(s) didn't match pod topology spread constraints"
_RESOURCES = ("cpu", "memory", v.STORAGE, v.HUGEPAGES, v.GPU, v.BATTERY)

NO_NODES = "no nodes available to schedule pods"
#: Each filter's reasons. NodeName's is out of reach: a pod that names a node is never scheduled.
REASONS = {
    "NodeUnschedulable": ("node(s) were unschedulable",),
    "TaintToleration": ("node(s) had untolerated taint(s)",),
    "NodeAffinity": (
        "node(s) didn't match Pod's node affinity/selector",
        "node(s) didn't match scheduler-enforced node affinity",
        "node(s) didn't satisfy plugin(s) [NodeAffinity]",
        "pod affinity terms conflict",
    ),
    "NodePorts": ("node(s) didn't have free ports for the requested pod ports",),
    "NodeResourcesFit": ("Too many pods", *(f"Insufficient {name}" for name in _RESOURCES)),
    "PodTopologySpread": (_SPREAD, f"{_SPREAD} (missing required label)"),
    "InterPodAffinity": (
        "node(s) didn't match pod affinity rules",
        "node(s) didn't match pod anti-affinity rules",
        "node(s) didn't satisfy existing pods anti-affinity rules",
    ),
}
#: With each name of an object replaced by X.
VOLUME_REASONS = {
    "VolumeRestrictions": (
        "node(s) had no available disk",
        "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode"
        " already in-use by another pod",
        'persistentvolumeclaim "X" not found',
    ),
    "NodeVolumeLimits": ("node(s) exceed max volume count",),
    "VolumeBinding": (
        "pod has unbound immediate PersistentVolumeClaims",
        'persistentvolumeclaim "X" is being deleted',
        'persistentvolumeclaim "X" bound to non-existent persistentvolume "X"',
        'waiting for ephemeral volume controller to create the persistentvolumeclaim "X"',
        "PVC X was not created for pod X (pod is not owner)",
        "node(s) didn't match PersistentVolume's node affinity",
        "node(s) didn't find available persistent volumes to bind",
        "node(s) did not have enough free storage",
        "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)",
    ),
    "VolumeZone": ("node(s) had no available volume zone", 'persistentvolume "X" not found'),
}


def nameless(reason):
    return re.sub(r'(?<=")[^" ]+(?=")|\S+/pod-\S+', "X", reason)


def outcomes(verdicts):
    def outcome(verdict):
        if verdict.error:
            return "error"
        return {0: "no feasible node", 1: "one feasible node"}.get(len(verdict.feasible), "scored")

    return Counter(map(outcome, verdicts))


def reasons(verdicts):
    """For each reason, the number of pods whose failure gave it."""
    return Counter(
        nameless(re.sub(r"^\d+ ", "", item))
        for verdict in verdicts
        if verdict.failure
        for item in verdict.failure.removesuffix(".").split(" available: ")[-1].split(", ")
    )


def preemptions(recording):
    """For each trait, the number of pods that fit nowhere and whose preemption had it."""
    counts = Counter()
    set_aside = victims.set_aside(recording)
    for number, verdict, scene in victims.preemptions(recording):
        if number in set_aside:
            counts[f"victims not compared: {set_aside[number]}"] += 1
            continue
        counts["victims compared"] += 1
        counts["several candidate nodes"] += len(verdict.candidates) > 1
        counts["several victims"] += len(verdict.victims) > 1
        counts["a budget violated"] += victims.violates_a_budget(verdict, scene)
        counts["a node that had the resources"] += victims.had_the_resources(verdict, scene)
    for step in recording.steps:
        if isinstance(step, Question) and step.verdict.failure and not step.verdict.nominated:
            never = json.loads(bytes(step.pod))["spec"].get("preemptionPolicy") == "Never"
            counts["preemptionPolicy: Never" if never else "no plan"] += 1
    return counts


def discerning_scorers(verdicts):
    """For each scorer, the number of pods for which it told some nodes apart."""
    return Counter(
        plugin
        for verdict in verdicts
        for plugin in next(iter(verdict.scores.values()), ())
        if len({scores[plugin] for scores in verdict.scores.values()}) > 1
    )
