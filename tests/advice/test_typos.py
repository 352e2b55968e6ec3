"""What counts as a slip."""

import pytest

from scheduler.diagnosis.typos import is_typo, keys_for, misspelt, typo_distance, typos_for


@pytest.mark.parametrize(
    ("written", "meant", "keystrokes"),
    [
        ("gup", "gpu", 1),
        ("dedicatd", "dedicated", 1),
        ("ddeicatedd", "dedicated", 2),
        ("batch", "gpu", None),
        # A whole table of distances would take hours.
        (f"a{'x' * 100_000}b", f"c{'x' * 100_000}d", 2),
    ],
    ids=["swap", "drop", "two", "another word", "long"],
)
def test_keystrokes_are_counted(written, meant, keystrokes):
    assert typo_distance(written, meant) == keystrokes


def test_the_likeliest_name_comes_first():
    assert typos_for("sdd", {"hdd", "ssd", "nvme"}) == ["ssd"]
    assert typos_for("fast-nvme", {"fats-nvem", "fast-nvem"}) == ["fast-nvem", "fats-nvem"]


@pytest.mark.parametrize(
    "pair",
    """arm64 amd64, a100 h100, a10 a100, a10 a10g, l4 t4, l40 l40s, h200 gh200, mi300x mi300a,
    nvidia-tesla-v100 nvidia-tesla-p100, NVIDIA-A100-SXM4-40GB NVIDIA-A100-SXM4-80GB,
    m5.large c5.large, m5.large m5.xlarge, m5.xlarge m5.2xlarge, m6g.2xlarge m6i.2xlarge,
    g5.xlarge g5g.xlarge, n2-standard-4 n2d-standard-4, Standard_D4s_v5 Standard_D4ps_v5,
    cpu gpu, gpu-pool tpu-pool, disk-ssd disk-hdd, nvidia.com/gpu nvidia.com/vgpu,
    nvidia.com/mig-1g.5gb nvidia.com/mig-1g.10gb, hugepages-1Gi hugepages-1Mi, zone-d zone-a,
    us-east-1a us-west-1a, eastus westus, a-team b-team, internal external, trusted untrusted,
    ppc64 ppc64le, pci pii, hpu gpu, sa-east-1 ca-east-1, fast last,
    gpupool cpupool, highgpu highcpu, customerA customerB, db-tenanta db-tenantb, lax las, xl xxl,
    mysql mssql, efs ebs,
    RX-7900-XT RX-7900-XTX, cpuid.SVE cpuid.SSE, nvidia.com/pgpu nvidia.com/gpu""".split(","),  # noqa: SIM905
    ids=str.strip,
)
def test_another_model_size_or_place_is_no_slip(pair):
    one, other = pair.split()
    for a, b in ((one, other), (other, one)):
        assert (is_typo(a, b), misspelt(a, b), typos_for(a, {b})) == (False, False, [])


@pytest.mark.parametrize(
    "pair",
    """gup gpu, gpus gpu, A100 a100, a-100 a100, genral general, zoen-a zone-a, gpu_pool gpu-pool,
    us-east1 us-east-1, eu-wset-1a eu-west-1a, m6i.2xlrage m6i.2xlarge, nvida-h100 nvidia-h100,
    nvidia.com/gpus nvidia.com/gpu, gpu nvidia.com/gpu, nvidiaxcom/gpu nvidia.com/gpu,
    ri.4xlarge r6i.4xlarge, eu-west-b eu-west-1b, eu-west-d1b eu-west-1b, ue-est-1a eu-west-1a,
    kuberentes.io/hostnmae kubernetes.io/hostname""".split(","),  # noqa: SIM905
    ids=str.strip,
)
def test_a_mistyped_name_is_a_slip(pair):
    written, meant = pair.split()
    assert typos_for(written, {meant}) == [meant]


def test_a_key_is_found_under_another_prefix():
    zone = "topology.kubernetes.io/zone"
    assert keys_for("failure-domain.beta.kubernetes.io/zone", {zone, "pool"}) == [zone]


def test_one_vendors_key_is_not_anothers():
    assert keys_for("amd.com/gpu.present", {"nvidia.com/gpu.present"}) == []
    assert keys_for("node-restriction.kubernetes.io/pci", {"node-role.kubernetes.io/pci"}) == []
