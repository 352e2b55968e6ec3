"""Pods that really run, and ways to wait for them."""

import contextlib
import platform
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from testkit import manifests as m
from testkit.berth import pending
from testkit.cluster import eventually

REPOSITORY, TAG = "localhost/berth", "e2e"
IMAGE = f"{REPOSITORY}:{TAG}"
#: kind's nodes have this machine's architecture.
ARCH = "arm64" if platform.machine() in ("arm64", "aarch64") else "amd64"

TOLERATION = m.toleration("dedicated", "gpu", "NoSchedule")
# Keywords for the builders below.
ANYWHERE = {"tolerations": [TOLERATION]}
ON_GPU_NODE = {**ANYWHERE, "nodeSelector": {"pool": "gpu"}}


def runnable(manifest):
    """Make any pod or workload idle in Berth's own image, so that no other has to be loaded."""
    spec = manifest["spec"].get("template", manifest)["spec"]
    for container in spec["containers"]:
        # As PID 1, a plain `sleep` would ignore SIGTERM and sit out the grace period.
        command = ["sh", "-c", "trap 'exit 0' TERM; sleep infinity & wait"]
        container.update(image=IMAGE, imagePullPolicy="Never", command=command)
    spec.setdefault("terminationGracePeriodSeconds", 2)
    spec.setdefault("automountServiceAccountToken", False)
    return manifest


def pod(name, **keywords):
    return runnable(m.pod(name, **keywords))


def deployment(name, replicas, **keywords):
    return runnable(m.deployment(name, replicas, **keywords))


def running(cluster, name, namespace="default"):
    """Wait until the pod runs, and return its node."""

    def node():
        found = cluster.get("Pod", name, namespace)
        assert found["status"]["phase"] == "Running", found["status"]
        return found["spec"]["nodeName"]

    return eventually(node, 120, 0.2)


def settled(cluster, app, *, running, waiting=0):
    """Wait until that many of the app's pods run and are unschedulable. Count them per node."""

    def counts():
        pods = cluster.list("Pod", labels=f"app={app}")
        pods = [p for p in pods if "deletionTimestamp" not in p["metadata"]]
        nodes = [p["spec"]["nodeName"] for p in pods if p["status"]["phase"] == "Running"]
        unplaced = [p["metadata"]["name"] for p in pods if "nodeName" not in p["spec"]]
        assert (len(nodes), len(unplaced), len(pods)) == (running, waiting, running + waiting)
        for name in unplaced:
            pending(cluster, name)
        return Counter(nodes)

    return eventually(counts, 120, 0.2)


@contextlib.contextmanager
def arrivals(cluster):
    """Create pods, about one a second, while the block runs, and one after it. All must run."""
    over = threading.Event()

    def arrive():
        count, last = 0, False
        while not last:
            # On a slow machine, starting pods must not starve the rollout that the test awaits.
            if count >= 3:
                running(cluster, f"arrival-{count - 3}")
            last = over.wait(1 + count / 10)
            cluster.add(pod(f"arrival-{count}", labels={"app": "arrival"}, **ANYWHERE))
            count += 1
        return count

    with ThreadPoolExecutor() as pool:
        created = pool.submit(arrive)
        try:
            yield
        finally:
            over.set()
    settled(cluster, "arrival", running=created.result())
