"""`berth sandbox`, as a user runs it."""

import json
import os
import re
import signal
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

import pytest

from scheduler.sandbox import binaries
from testkit.cluster import eventually
from tests.sandbox.leftovers import running_in

ROOT = Path(__file__).parents[2]


class Sandbox:
    """The command in a process group of its own, as under a shell, with a TMPDIR of its own."""

    def __init__(self, home, arguments, env):
        self.temporary = home / "tmp"
        self.temporary.mkdir()
        self._output = home / "output"
        with self._output.open("wb") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "scheduler", "sandbox", *arguments],
                cwd=home,
                env={**os.environ, "TMPDIR": self.temporary, "COLUMNS": "200", **env},
                stdout=output,
                stderr=output,
                process_group=0,
            )

    @property
    def output(self):
        return self._output.read_text()

    def wait_for(self, text):
        eventually(lambda: text in self.output or self.process.poll() is not None, timeout=300)
        assert text in self.output

    def shell(self, command):
        """Run a command after the lines that the sandbox says to paste."""
        script = "\n".join([*re.findall(r"export .*", self.output), command])
        env = {**os.environ, "KUBECACHEDIR": self._output.with_name("kubectl")}
        return subprocess.check_output(["sh", "-ec", script], env=env, text=True, timeout=180)

    def nodes_of(self, app):
        pods = json.loads(self.shell(f"kubectl get pods -l app={app} -o json"))["items"]
        return [pod["spec"].get("nodeName", "") for pod in pods]

    def finish(self):
        """Wait for the command, check that it left nothing, and return its exit status."""
        status = self.process.wait(300)
        eventually(lambda: not running_in(self.temporary) and not list(self.temporary.iterdir()))
        assert "Traceback" not in self.output
        return status


@pytest.fixture
def start(tmp_path):
    started = []

    def start(*arguments, **env):
        started.append(Sandbox(tmp_path, arguments, env))
        return started[-1]

    yield start
    for sandbox in started:
        sandbox.process.kill()
        sandbox.process.wait()


def per_zone(nodes):
    return Counter(node[-2:-1] for node in nodes)


def test_from_a_wheel_it_shows_where_the_examples_landed_and_why_one_did_not(start, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")

    sandbox = start(PYTHONPATH=tmp_path / "site")
    assert sandbox.finish() == 0, sandbox.output
    assert f"Applying {tmp_path}/site/scheduler/sandbox/examples" in sandbox.output
    apps = Counter(re.findall(r"\b(web|cache|api)-\w+-\w+", sandbox.output))
    assert apps == {"web": 6, "cache": 2, "api": 2}
    assert re.search(r"gpu-[ab]1 .* dedicated=gpu +trainer", sandbox.output)
    assert "encoder (fpga-1)" in sandbox.output
    assert re.findall(r"(\S+) is Pending", sandbox.output) == ["notebook"]
    reasons = "2 node(s) had untolerated taint(s), 6 Insufficient nvidia.com/gpu"
    assert f"0/8 nodes are available: {reasons}." in sandbox.output

    story, top = sandbox.output.split("$ berth top")
    assert "vision borrows its share, and runs on 16 GPUs." in story
    assert "speech asks for 4 GPUs, and gets 4 GPUs: Berth evicts 2 pods of vision." in story
    # Guaranteed, used, borrowed and waiting.
    assert re.search(r"vision \D+ 8 +12 +4 +2 ", top)
    assert re.search(r"speech \D+ 8 +4 +0 +0 ", top)
    assert re.search(r"NVIDIA-H100-80GB-HBM3 \D+ 16 +16 ", top)


def test_a_kept_sandbox_takes_a_rollout_and_a_drain_and_ends_on_ctrl_c(start):
    sandbox = start("--keep")
    sandbox.wait_for("Ctrl-C")
    assert sandbox.shell("command -v kubectl") == f"{binaries.kubectl()}\n"
    assert sandbox.shell("kubectl get queues -o name").count("queue.scheduler.berth/") == 2
    assert per_zone(sandbox.nodes_of("web")) == {"a": 2, "b": 2, "c": 2}
    assert len(per_zone(sandbox.nodes_of("cache"))) == 2
    assert set(sandbox.nodes_of("api")) <= set(sandbox.nodes_of("cache"))

    sandbox.shell("kubectl rollout restart deployment/web; kubectl rollout status deployment/web")
    eventually(lambda: per_zone(sandbox.nodes_of("web")) == {"a": 2, "b": 2, "c": 2})

    drained = sandbox.nodes_of("web")[0]
    sandbox.shell(f"kubectl drain {drained}")
    eventually(lambda: per_zone(sandbox.nodes_of("web")) == {"a": 2, "b": 2, "c": 2})
    assert drained not in sandbox.nodes_of("web")

    sandbox.shell("kubectl taint node gpu-b1 dedicated-")
    sandbox.shell("kubectl wait --for=condition=Ready pod/notebook --timeout=90s")

    os.killpg(sandbox.process.pid, signal.SIGINT)
    assert sandbox.finish() == 0


@pytest.mark.parametrize(
    ("number", "log"),
    [
        (signal.SIGINT, "etcd.log"),
        (signal.SIGTERM, "kube-controller-manager.log"),
        (signal.SIGINT, "berth.log"),
    ],
)
def test_a_signal_while_it_starts_leaves_nothing(start, number, log):
    sandbox = start("--keep")
    eventually(lambda: list(sandbox.temporary.glob(f"*/{log}")), timeout=300, interval=0.01)
    os.killpg(sandbox.process.pid, number)
    assert sandbox.finish() == 130
