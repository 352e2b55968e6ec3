"""A Job, cut down to what says how many of a gang's members to expect."""

import math
from datetime import datetime

import msgspec

from scheduler.model import wire
from scheduler.model.conventions import volcano
from scheduler.model.conventions.membership import membership_of
from scheduler.model.groups import GroupKey, Job


class _TemplateMetadata(wire.Wire, frozen=True):
    """The metadata of a pod template."""

    labels: dict[str, str] | None = None
    annotations: wire.GangAnnotations | None = None


class _Template(wire.Wire, frozen=True):
    """A PodTemplateSpec."""

    metadata: _TemplateMetadata | None = None
    spec: wire.MemberSpec | None = None


class _Pattern(wire.Wire, frozen=True):
    """A PodFailurePolicyOnPodConditionsPattern."""

    type: str = ""
    status: str = "True"


class _FailureRule(wire.Wire, frozen=True):
    """A PodFailurePolicyRule."""

    action: str = ""
    on_pod_conditions: tuple[_Pattern, ...] | None = None


class _FailurePolicy(wire.Wire, frozen=True):
    """A PodFailurePolicy."""

    rules: tuple[_FailureRule, ...] = ()


class _Spec(wire.Wire, frozen=True):
    """A JobSpec."""

    parallelism: int | None = None
    completions: int | None = None
    backoff_limit: int | None = None
    backoff_limit_per_index: int | None = None
    pod_failure_policy: _FailurePolicy | None = None
    template: _Template = _Template()


class _Condition(wire.Wire, frozen=True):
    """A JobCondition."""

    type: str = ""
    status: str = ""
    last_transition_time: datetime | None = None


class _Status(wire.Wire, frozen=True):
    """A JobStatus."""

    succeeded: int = 0
    failed: int = 0
    failed_indexes: str | None = None
    conditions: tuple[_Condition, ...] = ()


class _Metadata(wire.Wire, frozen=True):
    """A Job's ObjectMeta."""

    namespace: str = ""
    name: str = ""
    uid: str = ""
    creation_timestamp: datetime | None = None
    annotations: wire.GangAnnotations | None = None


class WireJob(wire.Wire, frozen=True):
    """A `batch/v1` Job."""

    metadata: _Metadata
    spec: _Spec = _Spec()
    status: _Status | None = None


_BACKOFF_LIMIT = 6
_JOB = msgspec.json.Decoder(WireJob)


def decode_job(data: bytes | msgspec.Raw) -> Job:
    """Read a Job from its JSON."""
    job = _JOB.decode(data)
    metadata, spec, status = job.metadata, job.spec, job.status or _Status()
    parallelism = 1 if spec.parallelism is None else spec.parallelism
    completions = parallelism if spec.completions is None else spec.completions
    ends = (
        _seconds(condition.last_transition_time)
        for condition in status.conditions
        if condition.type in ("Complete", "Failed") and condition.status == "True"
    )
    return Job(
        uid=metadata.uid,
        group=_group_of(spec.template, metadata),
        size=min(parallelism, completions),
        completions=completions,
        done=status.succeeded + _count(status.failed_indexes or ""),
        disruptions_left=_disruptions_left(spec, status),
        created=_seconds(metadata.creation_timestamp),
        ended=min(ends, default=math.inf),
        asks_for_gang=volcano.has_a_minimum(metadata.annotations),
    )


def _group_of(template: _Template, job: _Metadata) -> GroupKey | None:
    own = template.metadata or _TemplateMetadata()
    pod = wire.ObjectMeta(
        namespace=job.namespace,
        labels=own.labels or {},
        annotations=own.annotations,
        owner_references=(wire.OwnerReference("batch/v1", "Job", job.name, job.uid, True),),
    )
    if (member := membership_of(pod, template.spec or wire.MemberSpec())) is None:
        return None
    return member.key.pod_group if member.key.api else member.key


def _disruptions_left(spec: _Spec, status: _Status) -> float:
    """The first rule that matches a pod decides, and a rule on exit codes may match any."""
    for rule in spec.pod_failure_policy.rules if spec.pod_failure_policy else ():
        matches = _Pattern("DisruptionTarget") in (rule.on_pod_conditions or ())
        if rule.action.startswith("Fail") and (matches or not rule.on_pod_conditions):
            return 0
        if matches and rule.action == "Ignore":
            return math.inf
        if matches:
            break
    if spec.backoff_limit_per_index is not None:
        return math.inf if status.failed < spec.backoff_limit_per_index else 0
    return (_BACKOFF_LIMIT if spec.backoff_limit is None else spec.backoff_limit) - status.failed


def _seconds(time: datetime | None) -> float:
    return time.timestamp() if time else 0.0


def _count(indexes: str) -> int:
    """Return how many indexes a text such as `1,3-5` lists."""
    ranges = (each.split("-") for each in indexes.split(",") if "-" in each)
    listed = indexes.count(",") + bool(indexes)
    return listed + sum(int(ends[-1]) - int(ends[0]) for ends in ranges)
