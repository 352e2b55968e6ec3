"""The chart's PodGroup CRD on a real API server."""

import contextlib

import yaml

from deploy.generate import CHART
from scheduler.kube.client.errors import ApiError
from testkit.cluster import eventually

CRD = yaml.safe_load((CHART / "files" / "podgroups-crd.yaml").read_text())
CRD_NAME = "CustomResourceDefinition", CRD["metadata"]["name"]


def is_served(cluster):
    try:
        cluster.list("PodGroup")
    except ApiError:
        return False
    return True


def remove_crd(cluster):
    """Its objects go with it."""
    if cluster.find(*CRD_NAME):
        cluster.delete(*CRD_NAME)
    eventually(lambda: not cluster.find(*CRD_NAME))


@contextlib.contextmanager
def installed(cluster, crd=CRD):
    cluster.add(crd)
    try:
        eventually(lambda: is_served(cluster))
        yield
    finally:
        remove_crd(cluster)
