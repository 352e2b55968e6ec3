"""How much of scheduling a recording exercised, judged by kube-scheduler's verdicts alone."""

import re
from collections import Counter

from tests.support.generate import vocabulary as v

_SPREAD = "node(s) didn't match pod topology spread constraints"
_RESOURCES = ("cpu", "memory", v.STORAGE, v.HUGEPAGES, v.GPU, v.BATTERY)

NO_NODES = "no nodes available to schedule pods"
#: Filters that reject nothing here. A pod that names a node is never scheduled, and no generated
#: pod has volumes.
SILENT_FILTERS = (
    "NodeName",
    "VolumeRestrictions",
    "NodeVolumeLimits",
    "VolumeBinding",
    "VolumeZone",
)
#: Each other filter's reasons.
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


def outcomes(verdicts):
    def outcome(verdict):
        if verdict.error:
            return "error"
        return {0: "no feasible node", 1: "one feasible node"}.get(len(verdict.feasible), "scored")

    return Counter(map(outcome, verdicts))


def reasons(verdicts):
    """For each reason, the number of pods whose failure gave it."""
    return Counter(
        re.sub(r"^\d+ ", "", item)
        for verdict in verdicts
        if verdict.failure
        for item in verdict.failure.removesuffix(".").split(" available: ")[-1].split(", ")
    )


def discerning_scorers(verdicts):
    """For each scorer, the number of pods for which it told some nodes apart."""
    return Counter(
        plugin
        for verdict in verdicts
        for plugin in next(iter(verdict.scores.values()), ())
        if len({scores[plugin] for scores in verdict.scores.values()}) > 1
    )
