"""Checking the settings that override what the API server's version implies."""

import re

from scheduler.config import schema
from scheduler.model.features import GATES, Features
from scheduler.model.field_path import FieldPath, quoted
from scheduler.model.suggest import did_you_mean

_POD_FIELD = re.compile(r"spec(\.\w+(\[\])?)*\.\w+")


def resolve_features(written: schema.Configuration, path: FieldPath) -> Features:
    """Return `featureGates` and `acceptedPodFields`, or raise `UserError`."""
    for name in written.feature_gates:
        if name not in GATES:
            (path / "featureGates").refuse(
                f"{quoted(name)} is none of {', '.join(GATES)}. Berth follows the other gates by "
                f"the fields that objects have.{did_you_mean(name, GATES)}"
            )
    for index, field in enumerate(written.accepted_pod_fields):
        if not _POD_FIELD.fullmatch(field):
            (path / "acceptedPodFields" / index).refuse(
                f"is {quoted(field)}; write it as a pod's message does, such as "
                "spec.containers[].newField"
            )
    return Features(
        gates=dict(written.feature_gates), accepted_fields=frozenset(written.accepted_pod_fields)
    )
