"""The PodGroup CRD, and the roles that go with it."""

import pytest
import yaml

from scheduler.sandbox.client import ApiError
from tests.chart import helm
from tests.chart.helm import install, render
from tests.chart.processes import start, template
from tests.support import manifests as m
from tests.support import pod_groups
from tests.support.berth import bound, events
from tests.support.cluster import eventually
from tests.support.pod_groups import CRD, CRD_NAME

WITH_CRD = {"podGroups": {"installCRD": True}}


@pytest.fixture
def cluster(cluster):
    yield cluster
    pod_groups.remove_crd(cluster)


def test_the_crd_is_opt_in():
    assert CRD not in render()
    assert CRD in render(WITH_CRD)


def test_groups_outlast_the_option_and_the_release(cluster):
    install(cluster, WITH_CRD)
    eventually(lambda: pod_groups.is_served(cluster))
    cluster.add(m.pod_group("g", 2, resources={"cpu": "500m", "memory": "1.5Gi", m.GPU: 2}))
    for wrong in (m.pod_group("none", 0), m.pod_group("odd", 1, resources={"memory": "1GB"})):
        with pytest.raises(ApiError, match="is invalid"):
            cluster.add(wrong)

    for values in (WITH_CRD, {"replicaCount": 3}, WITH_CRD):
        install(cluster, values)
    helm.run("uninstall", "berth", "--namespace=kube-system", kubeconfig=cluster.kubeconfig)

    assert "deletionTimestamp" not in cluster.get(*CRD_NAME)["metadata"]
    assert cluster.get("PodGroup", "g")["spec"]["minMember"] == 2


def test_a_crd_from_elsewhere_is_left_alone(cluster):
    [theirs] = cluster.add(CRD | {"metadata": {"name": CRD_NAME[1]}})
    install(cluster, WITH_CRD)
    metadata = cluster.get(*CRD_NAME)["metadata"]
    assert (metadata["uid"], metadata.get("annotations")) == (theirs["metadata"]["uid"], None)


def test_the_documented_values_serve_kuberays_name_and_keep_the_status(cluster):
    install(cluster, yaml.safe_load(helm.examples("podgroups.md", "yaml", "KubeRay")[0]))
    eventually(lambda: pod_groups.is_served(cluster))
    head = m.pod("head", labels=m.member_of("ray"), scheduler="scheduler-plugins-scheduler")
    cluster.add(m.node("n"), m.pod_group("ray", 1), m.pod("p"))
    berth = start(cluster, template(cluster)).leading()
    eventually(lambda: cluster.get("PodGroup", "ray").get("status"))
    cluster.add(head)

    assert bound(cluster, "head") == bound(cluster, "p") == "n"
    eventually(lambda: cluster.get("PodGroup", "ray")["status"]["phase"] == "Scheduling")
    [event] = eventually(lambda: events(cluster, "ray", "Scheduled"))
    assert event["reportingController"] == "scheduler-plugins-scheduler"
    assert "forbidden" not in berth.log.lower()
