"""Berth as users install it, away from the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

from testkit import manifests as m
from testkit.berth import Berth, bound

ROOT = Path(__file__).parents[2]


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """The pinned dependencies of the scheduler alone, so that an undeclared import shows."""
    path = tmp_path_factory.mktemp("installed")
    run(sys.executable, "-m", "venv", path)
    run(path / "bin/pip", "install", "--no-compile", "-r", ROOT / "requirements/runtime.txt")
    return path


def wheel(directory):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", directory, ROOT)
    [built] = directory.glob("*.whl")
    return built


def git_url(directory):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_berth_binds_pods(cluster, environment, tmp_path, source):
    run(environment / "bin/pip", "install", "--no-deps", "--force-reinstall", source(tmp_path))
    run(environment / "bin/pip", "check")
    cluster.add(m.node("n"), m.pod("p"))
    Berth(cluster, command=[environment / "bin/berth"]).ready()
    assert bound(cluster, "p") == "n"
