"""The model of an accelerator, as its node's labels or its own attributes give it."""

from fnmatch import fnmatchcase

from scheduler.model.node import Node
from scheduler.plugins.dynamic_resources.devices import Device

_CLOUDS = (
    "cloud.google.com/gke-accelerator",
    "eks.amazonaws.com/instance-gpu-name",
    "karpenter.k8s.aws/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
    "karpenter.azure.com/sku-gpu-name",
)
#: By a pattern of resources' names, the node labels that tell the model, the most exact first.
_LABELS = {
    "*nvidia.com*": ("nvidia.com/gpu.product", *_CLOUDS),
    "*amd.com*": ("amd.com/gpu.product-name", "beta.amd.com/gpu.product-name", *_CLOUDS),
    "*intel.com*": ("gpu.intel.com/product",),
    "*tpu*": ("cloud.google.com/gke-tpu-accelerator",),
}
_ATTRIBUTES = ("productName", "product", "model")


def model_on(node: Node | None, resource: str) -> str:
    """Return the model of a node's accelerators of one kind, or "" if no label tells it."""
    keys = next((keys for each, keys in _LABELS.items() if fnmatchcase(resource, each)), ())
    return next(filter(None, map(node.labels.get, keys)), "") if node else ""


def model_of(device: Device) -> str:
    """Return the model that a device's driver publishes, or ""."""
    found = (device.attributes.get(f"{device.driver}/{name}") for name in _ATTRIBUTES)
    return next((str(each[1]) for each in found if each), "")
