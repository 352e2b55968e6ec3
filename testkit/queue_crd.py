"""The chart's CRD of Queues on a real API server. `Cluster.wipe` removes it."""

import yaml

from deploy.generate import CHART
from testkit import pod_groups
from testkit.cluster import eventually

CRD = yaml.safe_load((CHART / "files" / "queues-crd.yaml").read_text())
CRD_NAME = "CustomResourceDefinition", CRD["metadata"]["name"]


def install(cluster):
    """Create the CRD, and wait until Queues are served."""
    cluster.add(CRD)
    wait_until_served(cluster)


def wait_until_served(cluster):
    eventually(lambda: pod_groups.is_served(cluster, CRD))


def remove(cluster):
    """Delete the CRD, and so every Queue."""
    pod_groups.remove_crd(cluster, CRD)
