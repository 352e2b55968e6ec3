"""Writes berth.yaml: the chart with its default values, for those who do not use Helm."""

import re
import subprocess
from pathlib import Path

from scheduler.sandbox import binaries

HELM_VERSION = "4.2.0"
MANIFESTS = Path(__file__).with_name("berth.yaml")
CHART = Path(__file__).parents[1] / "charts" / "berth"

_HEADER = "# Generated from charts/berth by `make deploy`. Patch it in kustomization.yaml.\n"
_HELM_ONLY = re.compile(r"^(# Source:| +helm\.sh/chart:| +app\S+/managed-by:).*\n", re.MULTILINE)


def helm(version: str = HELM_VERSION) -> Path:
    return binaries.fetch("kubernetes-helm", version) / "helm"


def generate() -> str:
    command = [str(helm()), "template", "berth", str(CHART), "--namespace=kube-system"]
    options = ["--skip-tests", f"--kube-version={binaries.KUBERNETES_VERSION}"]
    options.append("--set=image.repository=berth")  # The name that kustomization.yaml replaces.
    rendered = subprocess.check_output([*command, *options], text=True)
    return _HEADER + re.sub(r"\n{2,}(?=---)", "\n", _HELM_ONLY.sub("", rendered))


if __name__ == "__main__":
    MANIFESTS.write_text(generate())
