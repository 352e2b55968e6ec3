"""A hint sees one pod, so it must not blame a gang's member for what its peers bring or hold."""

from msgspec.structs import replace

from scheduler.engine.gangs.gang import Gang
from scheduler.framework.runner import Framework
from scheduler.model.pod import Pod
from scheduler.state.trial import Trial


def apart_from_its_gang(framework: Framework, pod: Pod, trial: Trial) -> Pod:
    """While its gang waits, the pods that it must be near may be among those waiting."""
    cluster, group = framework.cluster, pod.spec.group
    if not (group and framework.profile.gangs) or Gang.of(lambda _: framework, [pod]).whole:
        return pod
    for peer in [p for p in cluster.nominations if p.spec.group and p.spec.group.key == group.key]:
        trial.withdraw_nomination(peer.uid)
    affinity = pod.spec.pod_affinity
    # A pod that matches its own term needs nobody before it.
    own = tuple(term for term in affinity.required if term.selector.matches(pod.labels))
    return replace(pod, spec=replace(pod.spec, pod_affinity=replace(affinity, required=own)))
