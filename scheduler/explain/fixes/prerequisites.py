"""Changes without which no scheduler would try a pod: to its schedulerName, nodeName and gates."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial

from scheduler.diagnosis.holds import active_schedulers, intended_scheduler
from scheduler.diagnosis.typos import typos_for
from scheduler.explain.fixes.change import Change, Cost, put
from scheduler.model.pod import Pod
from scheduler.snapshot.objects import Json
from scheduler.snapshot.view import ClusterView


def prerequisites(pod: Pod, view: ClusterView, schedulers: Mapping[str, bool]) -> Iterator[Change]:
    """Yield the changes that every fix of this pod must include."""
    name, node = pod.spec.scheduler_name, pod.node_name
    if meant := intended_scheduler(name, view, {*schedulers, *active_schedulers(view)}):
        edit = partial(_swap, "schedulerName", name, meant)
        yield Change(f"correct schedulerName {name} to {meant}", Cost.TYPO, edit)
    if node and (guesses := typos_for(node, view.cluster.nodes.rows)):
        edit = partial(_swap, "nodeName", node, guesses[0])
        yield Change(f"correct nodeName {node} to {guesses[0]}", Cost.TYPO, edit)
    elif node:
        edit = partial(_swap, "nodeName", node, None)
        summary = "remove nodeName, so that a scheduler chooses"
        yield Change(summary, Cost.OMISSION, edit, forces=True)
    if gates := pod.spec.gates:
        summary = f"remove the scheduling gate {', '.join(gates)}"
        yield Change(summary, Cost.OMISSION, ungate, forces=True)


def awaiting_gates(changes: Iterable[Change], pod: Pod) -> list[Change]:
    """Return the changes with the gates left to whatever set them, such as a queue."""
    summary = f"wait until the scheduling gate {', '.join(pod.spec.gates)} is lifted"
    others = [change for change in changes if change.edit is not ungate]
    return [*others, Change(summary, Cost.OMISSION)] if pod.spec.gates else others


def ungate(spec: Json) -> None:
    """Remove the scheduling gates from a pod spec."""
    put(spec, ["schedulingGates"], None)


def _swap(field: str, old: str, new: str | None, spec: Json) -> None:
    if spec.get(field) == old:
        put(spec, [field], new)
