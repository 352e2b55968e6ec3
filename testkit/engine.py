"""An engine on a clock that moves only when told to."""

import math
from random import Random

from scheduler.config.load import parse_configuration
from scheduler.engine.engine import Engine
from scheduler.engine.instructions import Bind, Evict, EvictGang, PreBind, Unreserve
from scheduler.model.features import BASELINE
from testkit.manifests import record

HEADER = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
# For devices, `testkit.device_rig` has a rig that carries out the engine's patches.
_STRICT_ARGS = {"name": "DefaultPreemption", "args": {"podDisruptionBudgets": "Strict"}}
STRICT = {"profiles": [{"pluginConfig": [_STRICT_ARGS]}]}


def empty_cluster():
    """A cluster with the built-in plugins' tables."""
    return parse_configuration().new_cluster()


class Rig:
    def __init__(self, *manifests, config=None, seed=0, minor=BASELINE):
        self.now = 0.0
        self.configuration = parse_configuration(config and HEADER | config).for_release(minor)
        self.engine = Engine(self.configuration, lambda: self.now, Random(seed))
        self.update(*manifests)

    def update(self, *manifests):
        for manifest in manifests:
            self.engine.update(record(manifest))

    def delete(self, *manifests):
        for manifest in manifests:
            self.engine.delete(record(manifest))

    def step(self, after=0.0):
        """Decide all that is ready. Each pod's name comes with its node, or why it has none.

        A preemptor comes once more, with the set of its victims' names. A pod that must
        wait for its claims comes with a list: its node, then the claims and volumes written to.
        """
        self.now += after
        return list(map(_summary, self.engine.step(math.inf)))


def _summary(instruction):
    match instruction:
        case Bind(pod, node_name):
            return pod.name, node_name
        case PreBind(then, patches):
            return then.pod.name, [then.node_name, *(patch.name for patch in patches)]
        case Unreserve(pod, patches):
            return pod.name, ["", *(patch.name for patch in patches)]
        case EvictGang(members, why):
            return why, {member.name for member in members}
        case Evict(pod, victims):
            return pod.name, {victim.name for victim in victims}
    return instruction.pod.name, instruction.message
