"""Time and memory to read a large snapshot: `python -m benchmarks.files [PODS] [json|yaml]`."""

import argparse
import json
import resource
import tempfile
import time
from pathlib import Path

import yaml

from scheduler.manifests.files import read_cluster
from testkit import manifests as m

PODS_PER_NODE = 30


def objects(pods):
    """As `berth snapshot` writes them. Each pod has a spread constraint and two tolerations."""
    stored = {"resourceVersion": "1", "creationTimestamp": "2026-01-01T00:00:00Z"}
    tolerations = [
        m.toleration(f"node.kubernetes.io/{name}", effect="NoExecute", seconds=300)
        for name in ("not-ready", "unreachable")
    ]
    for number in range(pods // PODS_PER_NODE):
        node = m.node(f"node-{number}", zone=f"zone-{number % 3}")
        node["metadata"] |= stored | {"uid": f"node-{number}"}
        yield node
    for number in range(pods):
        labels = {"app": f"app-{number // 50}"}
        owner = m.owned_by(m.replica_set(labels["app"]))
        yield m.pod(
            f"pod-{number}",
            labels=labels,
            metadata=stored | owner | {"uid": f"pod-{number}"},
            status={"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
            node=f"node-{number // PODS_PER_NODE}",
            cpu="100m",
            memory="256Mi",
            tolerations=tolerations,
            topologySpreadConstraints=[m.spread(dict(labels))],
        )


def write(file, pods, form):
    if form == "yaml":
        file.write("apiVersion: v1\nkind: List\nitems:\n")
        file.writelines(yaml.dump([item], Dumper=yaml.CSafeDumper) for item in objects(pods))
    else:
        file.write('{"apiVersion": "v1", "kind": "List", "items": [\n')
        for index, item in enumerate(objects(pods)):
            file.write((",\n" if index else "") + json.dumps(item, separators=(",", ":")))
        file.write("]}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pods", type=int, nargs="?", default=150_000)
    parser.add_argument("form", choices=("json", "yaml"), nargs="?", default="json")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "snapshot")
        with path.open("w") as file:
            write(file, arguments.pods, arguments.form)
        began = time.process_time()
        snapshot = read_cluster([path])
        seconds = time.process_time() - began
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        print(
            f"{len(snapshot.of_kind('Pod')):,} pods, {path.stat().st_size >> 20} MiB of "
            f"{arguments.form}: {seconds:.1f} s of CPU, {peak} MiB at the peak"
        )


if __name__ == "__main__":
    main()
