"""The engine's time for pods that claim devices, with no API server."""

import argparse
import statistics
import time

from benchmarks import workloads
from testkit import devices as d
from testkit.device_oracle import DeviceOracle, leaks, overuse
from testkit.device_rig import DeviceRig

ROUNDS = 5
_PARTS = 4


def decide(rig, *manifests):
    """Create a pod and its claim, and carry out all that follows.

    Return the CPU seconds of the decision, and of all the engine's work. That adds decoding and
    handling each event, until the watch shows the pod bound.
    """
    rig.put(*manifests)
    steps, whole = [], 0.0
    while True:
        started = time.process_time()
        rig.deliver()
        delivered = time.process_time()
        rig.step()
        ended = time.process_time()
        steps.append(ended - delivered)
        whole += ended - started
        if not rig.writes and not any(rig.events.values()):
            return steps[0], whole
        while rig.writes:
            rig.land()


def build(nodes, gpus):
    rig = DeviceRig(*d.nvidia_classes())
    for index in range(nodes):
        rig.put(workloads.node(index), d.gpu_slice(f"node-{index}", gpus))
    rig.deliver()
    return rig


def fill(nodes, share):
    """Return each pod's two times, and how many found no node, until that share is asked for."""
    rig, times, asked = build(nodes, 8), [], 0
    while asked < share * 8 * nodes:
        claim, pod = workloads.claimant("app", len(times))
        asked += claim["spec"]["devices"]["requests"][0]["exactly"]["count"]
        times.append(decide(rig, claim, pod))
    oracle = DeviceOracle(*rig.objects.values())
    if faults := overuse(oracle) + leaks(oracle):
        raise SystemExit(f"{len(faults)} allocations break a rule, such as {faults[0]}")
    return times, sum("nodeName" not in pod["spec"] for pod in rig.all("Pod"))


def refusals(nodes):
    """Yield the seconds to refuse 16 devices where each node has 15. No selector comes twice."""
    rig = build(nodes, 15)
    for index in range(ROUNDS):
        name = f"greedy-{index}"
        request = d.request("gpu", f"{d.attribute('index')} >= -{index}", count=16)
        seconds, _ = decide(rig, d.claim(name, request), d.pod(name, name))
        assert f"{nodes} cannot allocate all claims" in rig.why(name)[1], rig.why(name)
        yield seconds


def _row(title, times):
    decisions = [1000 * decision for decision, _ in times]
    p99 = statistics.quantiles(decisions, n=100, method="inclusive")[-1]
    whole = 1000 * statistics.mean(whole for _, whole in times)
    cells = statistics.median(decisions), p99, max(decisions), whole
    return f"{title:12}" + "".join(f"{cell:10.2f}" for cell in cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000, help="of eight GPUs each; at least 10")
    options = parser.parse_args()
    if options.nodes < 10:
        parser.error("--nodes must be at least 10")
    times, refused = fill(options.nodes, 1.0)
    print(f"{options.nodes:,} nodes, {8 * options.nodes:,} devices, {len(times):,} pods")
    print(f"{'ms':12}{'median':>10}{'p99':>10}{'longest':>10}{'all work':>10}")
    for part in range(_PARTS):
        some = times[part * len(times) // _PARTS : (part + 1) * len(times) // _PARTS]
        print(_row(f"quarter {part + 1}", some))
    print(_row("all", times), f"{refused} pods found no node", sep="\n")
    for nodes in (1, options.nodes):
        first, *later = (1000 * seconds for seconds in refusals(nodes))
        print(
            f"16 of 15 devices on {nodes:,} node(s): refused in {first:.2f} ms,"
            f" and then in a median of {statistics.median(later):.2f} ms"
        )


if __name__ == "__main__":
    main()
