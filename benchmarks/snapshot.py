"""What a large cluster costs to prune, to write as a snapshot, and to open again.

    python -m benchmarks.snapshot [--pods 150000]

There is no API server: its replies are made up, a page at a time, and their making is not timed.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from scheduler.kube.watch.pages import decode_page
from scheduler.snapshot import export
from scheduler.snapshot.kinds import LISTED
from scheduler.snapshot.listing import read_page
from scheduler.snapshot.objects import Snapshot
from testkit import manifests as m

PAGE = 500
WHEN = "2025-01-01T00:00:00Z"
OPEN = "import sys, pathlib, scheduler.cli.sources as s; s.open_cluster([pathlib.Path(sys.argv[1])], None, None, None)"  # noqa: E501


def stored(number):
    fields = {f"f:field-{n}": {".": {}, "f:name": {}} for n in range(60)}
    return {
        "uid": f"{number:036}",
        "resourceVersion": str(number),
        "creationTimestamp": WHEN,
        "managedFields": [{"manager": "kubelet", "fieldsV1": fields}],
    }


def node(number):
    manifest = m.node(f"node-{number}", cpu="64", memory="256Gi", zone=f"zone-{number % 3}")
    manifest["metadata"] |= stored(number)
    manifest["status"]["images"] = [
        {"names": [f"app-{n}:1"], "sizeBytes": 10**8} for n in range(30)
    ]
    return manifest


def pod(number):
    app, amounts = f"app-{number // 50}", {"cpu": "100m", "memory": "128Mi"}
    steps = "PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"
    keys = "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"
    status = {"name": "main", "allocatedResources": amounts, "resources": {"requests": amounts}}
    manifest = m.pod(
        f"{app}-{number}",
        node=f"node-{number // 30}",
        requests=amounts,
        labels={"app": app, "pod-template-hash": "5d4f8c7b9"},
        metadata=stored(number) | m.owned_by(m.replica_set(app)),
        tolerations=[m.toleration(key, effect="NoExecute", seconds=300) for key in keys],
        volumes=[{"name": "kube-api-access", "projected": {"sources": []}}],
        status={
            "phase": "Running",
            "startTime": WHEN,
            "conditions": [
                {"type": s, "status": "True", "lastTransitionTime": WHEN} for s in steps
            ],
            "containerStatuses": [status | {"imageID": "0" * 100, "containerID": "0" * 77}],
        },
    )
    env = [{"name": f"SETTING_{n}", "value": "x" * 30} for n in range(15)]
    manifest["spec"]["containers"][0]["env"] = env
    return manifest


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pods", type=int, default=150_000)
    pods = parser.parse_args().pods

    snapshot, size, seconds = Snapshot(), 0, 0.0
    for kind, make, count in (("Node", node, pods // 30), ("Pod", pod, pods)):
        for start in range(0, count, PAGE):
            items = [make(number) for number in range(start, min(start + PAGE, count))]
            reply = json.dumps({"metadata": {}, "items": items}, separators=(",", ":")).encode()
            size += len(reply)
            started = time.process_time()
            for manifest in read_page(LISTED[kind], decode_page(reply)):
                snapshot.add(manifest)
            seconds += time.process_time() - started
    print(f"prune {size / 1e6:.0f} MB of replies: {seconds:.1f} s, {peak(resource.RUSAGE_SELF)}")

    with tempfile.TemporaryDirectory() as directory:
        path, started = Path(directory, "cluster.json"), time.process_time()
        with path.open("w") as file:
            file.writelines(f"{line}\n" for line in export.as_json(export.items_of(snapshot)))
        print(f"write {path.stat().st_size / 1e6:.0f} MB: {time.process_time() - started:.1f} s")
        subprocess.run([sys.executable, "-c", OPEN, path], check=True)
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        print(f"open: {usage.ru_utime + usage.ru_stime:.1f} s, {peak(resource.RUSAGE_CHILDREN)}")


def peak(who):
    return f"{resource.getrusage(who).ru_maxrss / 1024:.0f} MiB at most"


if __name__ == "__main__":
    main()
