"""Names that Kubernetes and device vendors publish, and that anyone may therefore be told."""

from scheduler.model.node import ZONE

#: The labels that the kubelet or a cloud provider's controller gives a node.
KUBERNETES_LABELS = frozenset(
    {
        "kubernetes.io/arch",
        "kubernetes.io/hostname",
        "kubernetes.io/os",
        "node.kubernetes.io/instance-type",
        "topology.kubernetes.io/region",
        ZONE,
    }
)
VENDOR_LABELS = frozenset(
    {
        "cloud.google.com/gke-accelerator",
        "cloud.google.com/gke-nodepool",
        "eks.amazonaws.com/capacityType",
        "eks.amazonaws.com/nodegroup",
        "karpenter.sh/capacity-type",
        "karpenter.sh/nodepool",
        "kubernetes.azure.com/agentpool",
        "nvidia.com/gpu.present",
        "nvidia.com/gpu.product",
    }
)
#: All that these labels can have.
VALUES = {
    "kubernetes.io/arch": frozenset({"amd64", "arm", "arm64", "ppc64le", "riscv64", "s390x"}),
    "kubernetes.io/os": frozenset({"linux", "windows"}),
}
#: What `uname` calls the same architectures.
ALIASES = {
    ("kubernetes.io/arch", "x86_64"): "amd64",
    ("kubernetes.io/arch", "aarch64"): "arm64",
}
#: NVIDIA's DRA driver, with the classes, attributes and capacities that it publishes.
NVIDIA = "gpu.nvidia.com"
DEVICE_CLASSES = frozenset({NVIDIA, "mig.nvidia.com"})
DEVICE_ATTRIBUTES = frozenset(
    f"{NVIDIA}/{name}"
    for name in (
        *("architecture", "brand", "cudaComputeCapability", "cudaDriverVersion", "driverVersion"),
        *("parentUUID", "productName", "profile", "type", "uuid"),
    )
) | {"resource.kubernetes.io/pcieRoot"}
#: Those of them that are versions, and those that only the devices of one class have.
DEVICE_VERSIONS = frozenset(
    f"{NVIDIA}/{name}" for name in ("cudaComputeCapability", "cudaDriverVersion", "driverVersion")
)
MIG, MIG_ATTRIBUTES = "mig.nvidia.com", frozenset({f"{NVIDIA}/parentUUID", f"{NVIDIA}/profile"})
CAPACITIES = frozenset({f"{NVIDIA}/memory", f"{NVIDIA}/multiprocessors"})
#: Extended resources. Nodes that offer one often have a taint with its name as the key.
RESOURCES = frozenset(
    {
        "amd.com/gpu",
        "aws.amazon.com/neuron",
        "aws.amazon.com/neuroncore",
        "google.com/tpu",
        "gpu.intel.com/i915",
        "habana.ai/gaudi",
        "nvidia.com/gpu",
        "nvidia.com/gpu.shared",
        "nvidia.com/vgpu",
        "vpc.amazonaws.com/efa",
    }
)
NAMES = KUBERNETES_LABELS.union(VENDOR_LABELS, RESOURCES, *VALUES.values())
