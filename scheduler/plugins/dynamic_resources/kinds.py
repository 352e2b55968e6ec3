"""The kinds of Dynamic Resource Allocation. A server older than 1.34 has none of them."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from scheduler.model.kind import Kind
from scheduler.plugins.dynamic_resources.claims import decode_claim
from scheduler.plugins.dynamic_resources.devices import (
    decode_class,
    decode_slice,
    decode_taint_rule,
)

_T = TypeVar("_T")


def _kind(
    name: str, plural: str, decode: Callable[[bytes | msgspec.Raw], _T], **more: Any
) -> Kind[_T]:
    return Kind(
        "resource.k8s.io/v1", name, plural, decode=decode, optional=True, critical=True, **more
    )


CLAIMS = _kind("ResourceClaim", "resourceclaims", decode_claim, namespaced=True)
SLICES = _kind("ResourceSlice", "resourceslices", decode_slice)
CLASSES = _kind("DeviceClass", "deviceclasses", decode_class)
TAINT_RULES = _kind(
    "DeviceTaintRule",
    "devicetaintrules",
    decode_taint_rule,
    older_versions=("resource.k8s.io/v1beta2", "resource.k8s.io/v1alpha3"),
)
DEVICE_KINDS: tuple[Kind[Any], ...] = CLAIMS, SLICES, CLASSES, TAINT_RULES
