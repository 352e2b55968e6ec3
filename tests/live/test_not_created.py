"""What keeps a pod or claim from being created, against the API server and its controllers."""

import pytest

from scheduler.cli.sources import open_cluster
from scheduler.kube.client.errors import ApiError
from scheduler.manifests.namespace_rules import NamespaceRules
from testkit import manifests as m
from testkit import volumes as v
from testkit.cluster import eventually
from tests.advice.command import berth, saved
from tests.advice.test_not_created import autoscaler, made


def test_the_api_server_gives_the_same_reasons(live_cluster):
    cluster = live_cluster
    held = {"name": "held", "namespace": "going", "finalizers": ["example.com/hold"]}
    cluster.add(m.namespace("going"))
    cluster.add({"apiVersion": "v1", "kind": "ConfigMap", "metadata": held})
    cluster.request("DELETE", "/api/v1/namespaces/going")
    rules = NamespaceRules(open_cluster(None, cluster.kubeconfig, None, None).snapshot)

    for pod in (m.pod("p", serviceAccountName="app"), m.pod("p", namespace="going")):
        with pytest.raises(ApiError) as refused:
            cluster.add(pod)
        assert rules.refusal(pod)
        assert rules.refusal(pod) in str(refused.value)


def test_pod_security_gets_a_note_and_then_a_replica_failure(live_cluster, tmp_path):
    cluster, web = live_cluster, m.deployment("web", 2, namespace="strict")
    level = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.add(m.node("a"), m.namespace("strict", level))
    flags = "--kubeconfig", cluster.kubeconfig, "-n", "strict"
    before = berth("explain", "-f", saved(tmp_path / "web.yaml", [web]), *flags)
    assert 'Pod Security level "restricted"' in before.prose
    cluster.add(web)

    def refused():
        outcome = berth("explain", "deploy/web", "-ojson", *flags)
        assert (outcome.status, outcome.json["verdict"]) == (1, "Refused")
        return "violates PodSecurity" in outcome.json["cause"]

    eventually(refused, interval=0.5)


def test_a_live_autoscaler_and_a_limit_on_claims_count(live_cluster, tmp_path):
    cluster, claim = live_cluster, v.claim("data")
    claim["metadata"]["namespace"] = "team"
    item = {"type": "PersistentVolumeClaim", "max": {"storage": "1Ki"}}
    limits = made("v1", "LimitRange", "disks", "team", spec={"limits": [item]})
    cluster.add(m.node("a"), m.namespace("team"), limits)
    path = "/apis/autoscaling/v2/namespaces/team/horizontalpodautoscalers"
    cluster.request("POST", path, autoscaler(3, namespace="team"))

    def simulate(manifest):
        file = saved(tmp_path / "app.yaml", [manifest])
        return berth("simulate", "-f", file, "-ojson", "--kubeconfig", cluster.kubeconfig)

    assert simulate(m.deployment("web", namespace="team")).json["workloads"][0]["wanted"] == 3
    assert "LimitRange disks allows at most 1Ki storage" in simulate(claim).err
    with pytest.raises(ApiError, match="maximum storage usage per PersistentVolumeClaim is 1Ki"):
        cluster.add(claim)
    cluster.request("DELETE", f"{path}/web")
