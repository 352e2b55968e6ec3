"""A Job, cut down to what says how many of a gang's members to expect."""

import math
from datetime import datetime

import msgspec

from scheduler.model import wire
from scheduler.model.groups import GROUP_LABEL, OLD_GROUP_LABEL, Job
from scheduler.model.record import shared


class _Labels(wire.Wire, frozen=True):
    group: str = msgspec.field(default="", name=GROUP_LABEL)
    old_group: str = msgspec.field(default="", name=OLD_GROUP_LABEL)


class _TemplateMetadata(wire.Wire, frozen=True):
    labels: _Labels | None = None


class _Template(wire.Wire, frozen=True):
    metadata: _TemplateMetadata | None = None


class _Spec(wire.Wire, frozen=True):
    parallelism: int | None = None
    completions: int | None = None
    template: _Template = _Template()


class _Condition(wire.Wire, frozen=True):
    type: str = ""
    status: str = ""
    last_transition_time: datetime | None = None


class _Status(wire.Wire, frozen=True):
    succeeded: int = 0
    failed_indexes: str | None = None
    conditions: tuple[_Condition, ...] = ()


class _Metadata(wire.Wire, frozen=True):
    namespace: str = ""
    uid: str = ""
    creation_timestamp: datetime | None = None


class WireJob(wire.Wire, frozen=True):
    metadata: _Metadata
    spec: _Spec = _Spec()
    status: _Status | None = None


_JOB = msgspec.json.Decoder(WireJob)


def decode_job(data: bytes | msgspec.Raw) -> Job:
    job = _JOB.decode(data)
    metadata, spec, status = job.metadata, job.spec, job.status or _Status()
    labels = (spec.template.metadata and spec.template.metadata.labels) or _Labels()
    name = labels.group or labels.old_group
    parallelism = 1 if spec.parallelism is None else spec.parallelism
    completions = parallelism if spec.completions is None else spec.completions
    ends = (
        _seconds(condition.last_transition_time)
        for condition in status.conditions
        if condition.type in ("Complete", "Failed") and condition.status == "True"
    )
    return Job(
        uid=metadata.uid,
        group=shared((metadata.namespace, name)) if name else None,
        size=min(parallelism, completions),
        completions=completions,
        done=status.succeeded + _count(status.failed_indexes or ""),
        created=_seconds(metadata.creation_timestamp),
        ended=min(ends, default=math.inf),
    )


def _seconds(time: datetime | None) -> float:
    return time.timestamp() if time else 0.0


def _count(indexes: str) -> int:
    """Return how many indexes a text such as `1,3-5` lists."""
    ranges = (each.split("-") for each in indexes.split(",") if "-" in each)
    listed = indexes.count(",") + bool(indexes)
    return listed + sum(int(ends[-1]) - int(ends[0]) for ends in ranges)
