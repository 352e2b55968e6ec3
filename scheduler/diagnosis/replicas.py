"""Pods that do not exist yet, put where the engine would put them."""

from msgspec.structs import replace

from scheduler.engine.cycle import Fits
from scheduler.model.errors import PluginError
from scheduler.model.pod import Pod
from scheduler.snapshot.view import ClusterView
from scheduler.state.trial import Trial


def place_replicas(view: ClusterView, trial: Trial, pod: Pod, count: int) -> int:
    """Place copies of the pod, one after another, and return how many found room."""
    for number in range(count):
        replica = replace(pod, name=f"{pod.name}-{number + 1}", uid=f"{pod.uid}/{number}")
        try:
            verdict = view.decide(replica)
        except PluginError:
            return number
        if not isinstance(verdict, Fits):
            return number
        trial.update(replace(replica, node_name=verdict.node_name))
    return count
