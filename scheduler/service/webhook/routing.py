"""Which pods are taken from the default scheduler."""

from scheduler.model.pod import PodSpec
from scheduler.service.webhook.review import MIRROR
from scheduler.snapshot.installed import DEFAULT_SCHEDULER, OPT_OUT
from scheduler.snapshot.objects import Json
from scheduler.snapshot.view import pod_of


def may_be_routed(pod: Json) -> bool:
    """Whether it goes to Berth, if its namespace is labelled for that."""
    metadata, spec = pod["metadata"], pod["spec"]
    labels = metadata.get("labels") or {}
    return (
        spec.get("schedulerName", DEFAULT_SCHEDULER) == DEFAULT_SCHEDULER
        and not spec.get("nodeName")
        and labels.get(OPT_OUT) != "false"
        and MIRROR not in (metadata.get("annotations") or {})
        # Of any release: two that placed each other's pods could never start again.
        and labels.get("app.kubernetes.io/name") != "berth"
        and not _would_wait_for_good(pod_of(pod).spec)
    )


def _would_wait_for_good(spec: PodSpec) -> bool:
    return spec.unsupported or bool(spec.group and spec.group.foreign)
