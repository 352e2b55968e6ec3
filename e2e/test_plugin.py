"""The example plugin, in the derived image and with the values that the guide gives."""

import os

import yaml

from e2e import cluster as kind
from e2e.programs import run
from e2e.workloads import ANYWHERE, IMAGE, REPOSITORY, pod, running
from testkit.berth import pending
from testkit.plugins import EXAMPLE, build_wheel


def test_a_derived_image_runs_the_plugin(cluster, release, tmp_path):
    context, image = build_wheel(EXAMPLE, tmp_path).parent.parent, f"{REPOSITORY}:rack-power"
    options = "--network=none", f"--build-arg=BERTH_IMAGE={IMAGE}", f"--tag={image}"
    run(os.environ["ENGINE"], "build", *options, context)
    kind.load(image)
    cluster.kubectl("apply", "-f", EXAMPLE / "crd.yaml")
    values = yaml.safe_load((EXAMPLE / "values.yaml").read_text())
    try:
        cluster.kubectl("label", "node", kind.GPU_NODE, "example.com/rack=a")
        release.upgrade(
            image={"repository": REPOSITORY, "tag": "rack-power", "pullPolicy": "Never"}, **values
        )
        release.rolled_out()
        cluster.add(pod("trainer", gpu=1, **ANYWHERE))
        assert "1 node(s) lacked power" in pending(cluster, "trainer")

        rack = {"apiVersion": "example.com/v1", "kind": "Rack", "metadata": {"name": "a"}}
        (path := tmp_path / "rack.yaml").write_text(yaml.safe_dump(rack | {"spec": {"watts": 500}}))
        cluster.kubectl("apply", "-f", path)
        assert running(cluster, "trainer") == kind.GPU_NODE
    finally:
        cluster.kubectl("label", "node", kind.GPU_NODE, "example.com/rack-")
        cluster.kubectl("delete", "-f", EXAMPLE / "crd.yaml")
