"""Pods that should be on some nodes and are not, and pods that are where they should not be."""

from collections.abc import Iterator

from scheduler.audit.conventions import (
    SYSTEM_CLASSES,
    is_gpu,
    is_hard_pool_taint,
    marks_another_platform,
)
from scheduler.audit.facts import ClusterFacts
from scheduler.audit.findings import Finding, Id
from scheduler.audit.wording import some, toleration_for
from scheduler.audit.workloads import WorkloadInfo
from scheduler.diagnosis.taints import blocking, spell_taint
from scheduler.model.device_use import DEVICE_CLASS_PREFIX
from scheduler.model.pod import Pod
from scheduler.model.wire import Taint
from scheduler.model.words import counted
from scheduler.state.vectors import Mask

_KEPT_FOR_CRITICAL_PODS = "CriticalAddonsOnly"
#: Words in the name or image of a daemon that has work only where there are GPUs.
_GPU_DAEMON_WORDS = ("device-plugin", "nvidia", "dcgm", "gpu")


def daemon_misses_nodes(facts: ClusterFacts, workload: WorkloadInfo) -> Iterator[Finding]:
    """Find a DaemonSet that a pool's taint keeps off some nodes, unless of another platform."""
    fit = facts.fit(workload)
    if not (workload.is_daemon and fit.eligible.any()):
        return
    missed = fit.suitable & ~fit.eligible
    names = " ".join([workload.ref.name, *workload.pod.spec.images])
    if any(word in names for word in _GPU_DAEMON_WORDS):
        missed &= facts.with_gpus
    missed, taints = _behind_pool_taints(facts, workload, missed)
    if taints:
        yield Finding(
            Id.DAEMONSET_MISSES_NODES,
            workload.ref,
            f"gets no pod on {facts.spell_nodes(missed)}: it does not tolerate {_spell(taints)}",
            f"Add {_tolerations(taints)}, or leave those nodes out with node affinity.",
        )


def daemon_outgrows_nodes(facts: ClusterFacts, workload: WorkloadInfo) -> Iterator[Finding]:
    """Find a DaemonSet that is too large for some of its nodes, where its pods stay Pending."""
    fit = facts.fit(workload)
    if not (workload.is_daemon and fit.eligible.any()):
        return
    wanted = fit.selected & ~facts.nodes.repelling(fit.tolerations)
    for name, short in facts.shortages(workload.pod).items():
        if (small := wanted & short).any():
            yield Finding(
                Id.DAEMONSET_MISSES_NODES,
                workload.ref,
                f"asks for more {name} than there is on {facts.spell_nodes(small)}",
                "Leave those nodes out with node affinity, or its pods there stay Pending.",
            )
            return


def critical_misses_nodes(facts: ClusterFacts, workload: WorkloadInfo) -> Iterator[Finding]:
    """Find a critical service that taints keep off nodes. A system one may have nodes to spare."""
    if not (workload.is_service and workload.pod.spec.priority_class in SYSTEM_CLASSES):
        return
    fit = facts.fit(workload)
    missed, left = fit.suitable & ~fit.eligible, int(fit.eligible.sum())
    forbidding = blocking(facts.taints_on(missed), fit.tolerations)
    if taints := [taint for taint in forbidding if taint.key == _KEPT_FOR_CRITICAL_PODS]:
        missed &= facts.with_taints(taints)
    elif left == 1 or (left and not workload.is_system):
        missed, taints = _behind_pool_taints(facts, workload, missed)
    if taints:
        yield Finding(
            Id.CRITICAL_MISSES_NODES,
            workload.ref,
            f"is critical, but does not tolerate {_spell(taints)} on "
            f"{facts.spell_nodes(missed)}, which leaves it {counted(left, 'node')}",
            f"Add {_tolerations(taints)}, or leave those nodes out with node affinity.",
        )


def idles_on_gpu_nodes(facts: ClusterFacts, workload: WorkloadInfo) -> Iterator[Finding]:
    """Find pods that use no GPU on GPU nodes, except daemons and those that have no choice."""
    if workload.is_daemon or not facts.with_gpus.any():
        return
    fit = facts.fit(workload)
    if workload.running:
        rows = facts.rows_of(pod for pod in workload.running if _can_do_without_gpus(pod))
        rows = rows[facts.with_gpus[rows]]
        nodes = facts.nodes.named(map(facts.name_of, rows))
        what = f"has {counted(len(rows), 'pod')} on"
    elif _can_do_without_gpus(workload.pod) and not (fit.eligible & ~facts.with_gpus).any():
        nodes, what = fit.eligible, "can run only on"
    else:
        return
    if not nodes.any():
        return
    if not (facts.nodes.present & ~facts.with_gpus & ~facts.nodes.repelling(())).any():
        return
    advice = "Drop the toleration or selector that takes it there, or request the GPU that it uses."
    if (nodes & ~facts.dedicated).any():
        advice = "Taint the GPU nodes, so that other pods leave their CPU and memory to the GPUs."
    message = f"asks for no GPU, but {what} {facts.spell_nodes(nodes, 'GPU node')}"
    yield Finding(Id.NO_GPU_ON_GPU_NODE, workload.ref, message, advice)


def _can_do_without_gpus(pod: Pod) -> bool:
    spec = pod.spec
    # A resource claim may be for a GPU.
    if spec.pod_affinity.required or spec.resource_claims or spec.unevaluated:
        return False
    names = (name for name, _ in spec.requests.actual)
    return not any(is_gpu(name) or name.startswith(DEVICE_CLASS_PREFIX) for name in names)


def _behind_pool_taints(
    facts: ClusterFacts, workload: WorkloadInfo, nodes: Mask
) -> tuple[Mask, list[Taint]]:
    """Return those of the nodes from which only pools' taints keep it, and those taints."""
    tolerations = facts.fit(workload).tolerations
    forbidding = blocking(facts.taints_on(nodes), tolerations)
    nodes = nodes & ~facts.with_taints(
        taint
        for taint in forbidding
        if marks_another_platform(taint) or not is_hard_pool_taint(taint)
    )
    return nodes, list(blocking(facts.taints_on(nodes), tolerations))


def _spell(taints: list[Taint]) -> str:
    return some([spell_taint(taint) for taint in taints], most=2)


def _tolerations(taints: list[Taint]) -> str:
    spelt = some([toleration_for(taint) for taint in taints], most=2)
    return f"the toleration{'s' * (len(taints) > 1)} {spelt}"
