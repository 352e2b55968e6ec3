"""The programs that the tests drive."""

import functools
import shutil
import subprocess
from pathlib import Path

from deploy.generate import HELM_VERSION
from scheduler.sandbox import binaries

ROOT = Path(__file__).parents[1]
PACKAGES = {
    "helm": ("kubernetes-helm", HELM_VERSION),
    "kind": ("kubernetes-kind", "0.31.0"),
    "kubectl": ("kubernetes-client", binaries.KUBERNETES_VERSION),
}


class CommandError(AssertionError):
    """A program failed. The message is what it printed."""


@functools.cache
def locate(name):
    """The program on PATH, or failing that conda-forge's build of it."""
    if name in PACKAGES and not shutil.which(name):
        return binaries.fetch(*PACKAGES[name]) / name
    return name


def run(name, *arguments, stdin=""):
    """Run a program in the checkout, and return its output."""
    command = [locate(name), *map(str, arguments)]
    done = subprocess.run(
        command, cwd=ROOT, input=stdin, capture_output=True, text=True, timeout=900, check=False
    )
    if done.returncode:
        raise CommandError(f"{name} {' '.join(command[1:])}\n{done.stdout}{done.stderr}")
    return done.stdout
