"""The chart's PodGroup CRDs on a real API server."""

import contextlib

import yaml

from deploy.generate import CHART
from scheduler.kube.client.errors import ApiError
from testkit.cluster import eventually

CRD = yaml.safe_load((CHART / "files" / "podgroups-crd.yaml").read_text())
CRD_NAME = "CustomResourceDefinition", CRD["metadata"]["name"]
VOLCANO_CRD = yaml.safe_load((CHART / "files" / "volcano-podgroups-crd.yaml").read_text())
#: What a `Cluster` calls the kind. Plain "PodGroup" is that of whichever API it finds first.
VOLCANO = "scheduling.volcano.sh/v1beta1/PodGroup"


def is_served(cluster, crd=CRD):
    spec = crd["spec"]
    try:
        cluster.list(f"{spec['group']}/{spec['versions'][0]['name']}/{spec['names']['kind']}")
    except ApiError:
        return False
    return True


def remove_crd(cluster, crd=CRD):
    """Its objects go with it."""
    name = crd["kind"], crd["metadata"]["name"]
    if cluster.find(*name):
        cluster.delete(*name)
    eventually(lambda: not cluster.find(*name))


@contextlib.contextmanager
def installed(cluster, crd=CRD):
    cluster.add(crd)
    try:
        eventually(lambda: is_served(cluster, crd))
        yield
    finally:
        remove_crd(cluster, crd)
