"""Pods that should be on some nodes and are not, and pods that are where they should not be."""

from collections.abc import Iterator

from scheduler.audit.conventions import (
    SYSTEM_CLASSES,
    is_gpu,
    marks_another_platform,
    shuts_out,
)
from scheduler.audit.findings import Finding, Id
from scheduler.audit.survey import Survey
from scheduler.audit.wording import some, toleration_for
from scheduler.audit.workloads import Workload
from scheduler.diagnosis.taints import blocking, spell_taint
from scheduler.model.pod import Pod
from scheduler.model.wire import Taint
from scheduler.model.words import counted
from scheduler.state.vectors import Mask

_KEPT_FOR_CRITICAL_PODS = "CriticalAddonsOnly"
#: Words in the name or image of a daemon that has work only where there are GPUs.
_GPU_DAEMON_WORDS = ("device-plugin", "nvidia", "dcgm", "gpu")


def daemon_misses_nodes(survey: Survey, workload: Workload) -> Iterator[Finding]:
    """The control plane and other platforms do not count. With no node, it is another finding."""
    reach = survey.reach(workload)
    if not (workload.is_daemon and reach.eligible.any()):
        return
    missed = reach.suitable & ~reach.eligible
    names = " ".join([workload.ref.name, *workload.pod.spec.images])
    if any(word in names for word in _GPU_DAEMON_WORDS):
        missed &= survey.with_gpus
    missed, taints = _behind_pool_taints(survey, workload, missed)
    if taints:
        yield Finding(
            Id.DAEMONSET_MISSES_NODES,
            workload.ref,
            f"gets no pod on {survey.spell_nodes(missed)}: it does not tolerate {_spell(taints)}",
            f"Add {_tolerations(taints)}, or leave those nodes out with node affinity.",
        )


def daemon_outgrows_nodes(survey: Survey, workload: Workload) -> Iterator[Finding]:
    """Its controller makes a pod for a node that is too small, which stays Pending."""
    reach = survey.reach(workload)
    if not (workload.is_daemon and reach.eligible.any()):
        return
    wanted = reach.selected & ~survey.nodes.repelling(reach.tolerations)
    for name, short in survey.shortages(workload.pod).items():
        if (small := wanted & short).any():
            yield Finding(
                Id.DAEMONSET_MISSES_NODES,
                workload.ref,
                f"asks for more {name} than there is on {survey.spell_nodes(small)}",
                "Leave those nodes out with node affinity, or its pods there stay Pending.",
            )
            return


def critical_misses_nodes(survey: Survey, workload: Workload) -> Iterator[Finding]:
    """The cluster's own, such as CoreDNS, need not tolerate a pool if they have nodes to spare."""
    if not (workload.is_service and workload.pod.spec.priority_class in SYSTEM_CLASSES):
        return
    reach = survey.reach(workload)
    missed, left = reach.suitable & ~reach.eligible, int(reach.eligible.sum())
    forbidding = blocking(survey.taints_on(missed), reach.tolerations)
    if taints := [taint for taint in forbidding if taint.key == _KEPT_FOR_CRITICAL_PODS]:
        missed &= survey.carrying(taints)
    elif left == 1 or (left and not workload.is_system):
        missed, taints = _behind_pool_taints(survey, workload, missed)
    if taints:
        yield Finding(
            Id.CRITICAL_MISSES_NODES,
            workload.ref,
            f"is critical, but does not tolerate {_spell(taints)} on "
            f"{survey.spell_nodes(missed)}, which leaves it {counted(left, 'node')}",
            f"Add {_tolerations(taints)}, or leave those nodes out with node affinity.",
        )


def idles_on_gpu_nodes(survey: Survey, workload: Workload) -> Iterator[Finding]:
    """Daemons belong there, as do pods that must be near others or have no other kind of node."""
    if workload.is_daemon or not survey.with_gpus.any():
        return
    reach = survey.reach(workload)
    if workload.running:
        rows = survey.rows_of(pod for pod in workload.running if _can_do_without_gpus(pod))
        rows = rows[survey.with_gpus[rows]]
        nodes = survey.nodes.named(map(survey.name_of, rows))
        what = f"has {counted(len(rows), 'pod')} on"
    elif _can_do_without_gpus(workload.pod) and not (reach.eligible & ~survey.with_gpus).any():
        nodes, what = reach.eligible, "can run only on"
    else:
        return
    if not nodes.any():
        return
    if not (survey.nodes.present & ~survey.with_gpus & ~survey.nodes.repelling(())).any():
        return
    advice = "Drop the toleration or selector that takes it there, or request the GPU that it uses."
    if (nodes & ~survey.dedicated).any():
        advice = "Taint the GPU nodes, so that other pods leave their CPU and memory to the GPUs."
    message = f"asks for no GPU, but {what} {survey.spell_nodes(nodes, 'GPU node')}"
    yield Finding(Id.NO_GPU_ON_GPU_NODE, workload.ref, message, advice)


def _can_do_without_gpus(pod: Pod) -> bool:
    spec = pod.spec
    # A resource claim may be for a GPU.
    if spec.pod_affinity.required or spec.unevaluated:
        return False
    return not any(is_gpu(name) for name, _ in spec.requests.actual)


def _behind_pool_taints(
    survey: Survey, workload: Workload, nodes: Mask
) -> tuple[Mask, list[Taint]]:
    """Those of the nodes from which only pools' taints keep it, and those taints."""
    tolerations = survey.reach(workload).tolerations
    forbidding = blocking(survey.taints_on(nodes), tolerations)
    nodes = nodes & ~survey.carrying(
        taint for taint in forbidding if marks_another_platform(taint) or not shuts_out(taint)
    )
    return nodes, list(blocking(survey.taints_on(nodes), tolerations))


def _spell(taints: list[Taint]) -> str:
    return some([spell_taint(taint) for taint in taints], most=2)


def _tolerations(taints: list[Taint]) -> str:
    spelt = some([toleration_for(taint) for taint in taints], most=2)
    return f"the toleration{'s' * (len(taints) > 1)} {spelt}"
