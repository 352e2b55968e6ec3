"""Two teams share the sandbox's GPUs, and one takes back what the other has borrowed."""

from collections.abc import Iterator

from scheduler.model.words import counted
from scheduler.sandbox import demo
from scheduler.sandbox.client import Manifest
from scheduler.sandbox.control_plane import ControlPlane
from scheduler.sandbox.processes import Process

_BORROWER, _CLAIMANT = "vision", "speech"


def play(plane: ControlPlane, berth: Process) -> Iterator[str]:
    """Apply `examples/teams`, and after each step yield a sentence on what has come of it."""
    client, folder = plane.client, demo.examples_directory() / "teams"

    def pods_of(team: str) -> list[Manifest]:
        return client.list("Pod", team)

    def running(team: str) -> list[Manifest]:
        return [pod for pod in pods_of(team) if pod["status"]["phase"] == "Running"]

    def apply(file: str) -> None:
        for manifest in demo.read(folder / file):
            client.create(manifest)

    def is_settled() -> bool:
        plane.check()
        wanted = (d for team in (_BORROWER, _CLAIMANT) for d in client.list("Deployment", team))
        pods = pods_of(_BORROWER) + pods_of(_CLAIMANT)
        return len(pods) == sum(each["spec"]["replicas"] for each in wanted) and all(
            demo.is_decided(pod)
            and "deletionTimestamp" not in pod["metadata"]
            and (pod["status"]["phase"] == "Running" or not pod["status"].get("nominatedNodeName"))
            for pod in pods
        )

    nodes = [client.create(node) for node in demo.shared_nodes()]
    # A pod that came before its node was ready would be told that there is no room.
    berth.wait_until(lambda: all(_is_ready(plane, node) for node in nodes), goal="ready nodes")
    apply("01-queues.yaml")
    queues = client.list("Queue")
    total = sum(int(node["status"]["allocatable"][demo.GPU]) for node in nodes)
    shares = (
        f"{q['metadata']['name']} {q['spec']['quotas'][0]['guaranteed'][demo.GPU]}" for q in queues
    )
    yield f"Two nodes bring {total} H100s. Queues guarantee {' and '.join(shares)}."

    apply("02-borrow.yaml")
    berth.wait_until(is_settled, goal=f"placed the pods of {_BORROWER}")
    before = running(_BORROWER)
    yield f"While {_CLAIMANT} is idle, {_BORROWER} borrows its share, and runs on {_gpus(before)}."

    apply("03-reclaim.yaml")
    berth.wait_until(is_settled, goal=f"placed the pods of {_CLAIMANT}")
    left = {pod["metadata"]["uid"] for pod in running(_BORROWER)}
    evicted = [pod for pod in before if pod["metadata"]["uid"] not in left]
    yield (
        f"Then {_CLAIMANT} asks for {_gpus(pods_of(_CLAIMANT))}, and gets "
        f"{_gpus(running(_CLAIMANT))}: Berth evicts {counted(len(evicted), 'pod')} of {_BORROWER}."
    )


def _is_ready(plane: ControlPlane, node: Manifest) -> bool:
    taints = plane.client.get("Node", node["metadata"]["name"])["spec"].get("taints", ())
    return not any(taint["key"].startswith("node.kubernetes.io/") for taint in taints)


def _gpus(pods: list[Manifest]) -> str:
    containers = (each for pod in pods for each in pod["spec"]["containers"])
    return counted(sum(int(each["resources"]["limits"][demo.GPU]) for each in containers), "GPU")
