"""`simulate` from files, against what the real controllers and `berth run` then do."""

import json
import subprocess
from collections import Counter
from functools import cache
from random import Random
from unittest.mock import patch

from scheduler.sandbox.kubelet_status import RUN_SECONDS_ANNOTATION
from scheduler.simulate.simulated_cluster import SimulatedCluster
from testkit import manifests as m
from testkit import simulation
from testkit import volumes as v
from testkit.berth import COMMAND, Berth
from testkit.cluster import condition, eventually
from testkit.simulation import daemon_set, quota, with_spec

KINDS = "no,po,ns,svc,deploy,rs,sts,ds,job,pdb,pc,limits,quota,pv,pvc,sc"
#: Ties fall at random, so the cluster may end as any of this many simulations does.
TIE_BREAKS = 30
LONG = {RUN_SECONDS_ANNOTATION: "3600"}


class Mirror:
    """Simulates each change from a dump of the cluster, makes it, and compares."""

    def __init__(self, cluster, folder):
        self.cluster, self.folder = cluster, folder

    def apply(self, *manifests):
        def act():
            # One at a time, since controllers would race and lose the files' order.
            for manifest in manifests:
                path = simulation.write(self.folder / "apply.json", [manifest])
                self.cluster.kubectl("apply", "-f", path)
                self.come_to_rest()

        return self.check(act, manifests)

    def taint(self, node, taint):
        def act():
            self.cluster.kubectl("taint", "node", node, taint)

        return self.check(act, taint=[f"{node}={taint}"])

    def drain(self, node):
        def act():
            self.cluster.kubectl("drain", node, "--ignore-daemonsets", "--force")

        return self.check(act, drain=[node])

    def check(self, act, files=(), **what_ifs):
        """Return the simulation that came true."""
        dump = json.loads(self.cluster.kubectl("get", KINDS, "-A", "-o", "json"))["items"]

        @cache
        def simulated(seed):
            def shuffled(items):
                """Controllers race to replace the pods that are evicted together."""
                return Random(seed).sample(items, len(items))

            step = SimulatedCluster.step
            with (
                patch("scheduler.simulate.simulated_cluster.Random", return_value=Random(seed)),
                patch.object(SimulatedCluster, "step", lambda sim: shuffled(list(step(sim)))),
            ):
                return simulation.run(self.folder, shuffled(dump), files, **what_ifs)

        def agreed():
            real = self.come_to_rest()
            for outcome in map(simulated, range(TIE_BREAKS)):
                if predicted(dump, files, outcome) == real:
                    return outcome
            first = predicted(dump, files, simulated(0))
            raise AssertionError(f"only simulated: {first - real}; only real: {real - first}")

        act()
        return eventually(agreed, timeout=45)

    def come_to_rest(self):
        """Wait until every pod runs or is refused, and has stayed so for a moment."""
        seen = []

        def steady():
            pods = self.cluster.list("Pod")
            seen.append({pod["metadata"]["resourceVersion"] for pod in pods})
            assert [(p["metadata"]["name"], p["status"]) for p in pods if not _is_decided(p)] == []
            return seen[-4:] == [seen[-1]] * 4 and [pods]

        (pods,) = eventually(steady, interval=0.1)
        return Counter(map(_place, pods))


def _is_decided(pod):
    refused = condition(pod, "PodScheduled").get("status") == "False"
    given_up = refused and "nominatedNodeName" not in pod["status"]
    runs = pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
    return given_up or runs


def _place(pod):
    image = pod["spec"]["containers"][0]["image"]
    return pod["metadata"]["labels"]["app"], image, pod["spec"].get("nodeName", "")


def predicted(dump, files, outcome):
    """How many pods of each app and image each node is to have."""
    named = {each.pod.name for each in (*outcome.evictions, *outcome.placements)}
    applied = {each["metadata"]["name"] for each in files if "template" in each.get("spec", {})}
    untouched = [
        _place(pod)
        for pod in dump
        if pod["kind"] == "Pod"
        and pod["metadata"]["name"] not in named
        and pod["metadata"]["labels"]["app"] not in applied
    ]
    pods = [each.pod for each in outcome.placements if not each.message.startswith("Not created")]
    return Counter(untouched + [(p.labels["app"], p.spec.images[-1], p.node_name) for p in pods])


def test_the_cluster_ends_as_simulated(live_cluster, tmp_path):
    live_cluster.add(
        m.node("a", cpu="8", memory="32Gi", zone="east"),
        m.node("b", cpu="5", memory="12Gi", zone="east"),
        m.node("c", cpu="6", memory="20Gi", zone="west"),
        m.node("d", cpu="3", memory="7Gi", zone="north"),
        m.node("gpu", cpu="7", gpu=2, zone="west", taints=[m.taint("dedicated", "gpu")]),
        v.storage_class(),
        *(v.volume(f"disk-{name}", node=name) for name in "acd"),
    )
    Berth(live_cluster).leading()
    mirror = Mirror(live_cluster, tmp_path)
    zonal = m.spread({"app": "web"}, matchLabelKeys=["pod-template-hash"])
    web = {"cpu": "700m", "memory": "1Gi", "topologySpreadConstraints": [zonal]}
    claim = {"metadata": {"name": "data"}, "spec": v.claim("data")["spec"]}
    patient = [m.toleration("repair", effect="NoExecute", seconds=3)]
    elsewhere = m.node_affinity(preferred=[(100, m.expression(m.HOSTNAME, "In", "b"))])
    port = m.container(ports=[{"containerPort": 80}]) | {"resources": {"limits": {"cpu": "200m"}}}

    outcome = mirror.apply(
        m.priority_class("high", 1000),
        daemon_set("agent", cpu="100m"),
        m.service("web"),
        m.deployment("web", 5, **web),
        with_spec(m.stateful_set("db", 5, cpu="1", memory="2Gi"), volumeClaimTemplates=[claim]),
        m.job(
            "train", 3, gpu=1, cpu="1", tolerations=[m.toleration("dedicated")], annotations=LONG
        ),
        m.replica_set("edge", 5, hostNetwork=True, containers=[port]),
        m.deployment("cache", 1, cpu="300m", affinity=elsewhere),
        m.deployment("near", 2, cpu="100m", affinity=m.pod_affinity({"app": "cache"}, m.ZONE)),
        m.pod("gated", labels={"app": "gated"}, schedulingGates=[{"name": "example.com/wait"}]),
        m.pod("named", labels={"app": "named"}, node="gpu", cpu="1", tolerations=patient),
    )
    pending = Counter(p.owner.name for p in outcome.placements if not p.pod.node_name)
    assert pending == {"db": 2, "train": 1, "edge": 1, "gated": 1}

    assert mirror.apply(m.deployment("web", 7, **web)).fine
    again = simulation.write(tmp_path / "again.json", [m.deployment("web", 7, **web)])
    command = [
        *COMMAND,
        "simulate",
        f"--kubeconfig={live_cluster.kubeconfig}",
        "-f",
        again,
        "-ojson",
    ]
    answer = json.loads(subprocess.check_output(command, timeout=120))
    assert {p["name"]: p["node"] for p in answer["pods"]} == live_cluster.placements("app=web")

    on_d = {"nodeSelector": {m.HOSTNAME: "d"}, "priorityClassName": "high"}
    outcome = mirror.apply(m.deployment("urgent", 1, cpu="2", **on_d))
    assert {each.cause for each in outcome.evictions} == {"preemption"}

    outcome = mirror.taint("gpu", "repair=disk:NoExecute")
    assert sorted(each.after for each in outcome.evictions) == [0, 0, 3]

    assert not mirror.apply(m.deployment("cache", 1, cpu="9", image="cache:2")).fine
    assert mirror.apply(m.deployment("cache", 1, cpu="400m", image="cache:3")).fine
    assert mirror.apply(daemon_set("agent", cpu="50m", image="agent:2")).fine

    assert mirror.drain("b").evictions


def test_quotas_and_surges_hold_updates_back_as_simulated(live_cluster, tmp_path):
    live_cluster.add(m.node("a"), quota("few", {"pods": 4}))
    Berth(live_cluster).leading()
    eventually(lambda: live_cluster.get("ResourceQuota", "few")["status"].get("used"))
    mirror = Mirror(live_cluster, tmp_path)
    surge = {"updateStrategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}}
    assert mirror.apply(
        with_spec(daemon_set("agent", cpu="3"), **surge), m.deployment("web", 2)
    ).fine
    assert not mirror.apply(with_spec(daemon_set("agent", cpu="2", image="agent:2"), **surge)).fine

    update = m.deployment("web", 2, image="web:2")
    for _ in range(2):  # The second time, the template is the cluster's own.
        assert mirror.apply(update).workloads[0].over_quota
    assert mirror.apply(with_spec(update, strategy={"rollingUpdate": {"maxUnavailable": 1}})).fine


def test_a_drain_fails_a_job_and_stops_at_a_budget_as_simulated(live_cluster, tmp_path):
    live_cluster.add(m.node("a"))
    Berth(live_cluster).leading()
    mirror = Mirror(live_cluster, tmp_path)
    job = with_spec(m.job("etl", 2, annotations=LONG), backoffLimit=1)
    budget = m.budget("etl", {"app": "etl"}, maxUnavailable=1)
    refusals = simulation.run(tmp_path, [m.node("a")], [job, budget], drain=["a"]).refusals
    mirror.apply(job, budget)
    status = eventually(
        lambda: live_cluster.get("PodDisruptionBudget", "etl")["status"].get("conditions")
    )
    assert (len(refusals), status[0]["status"]) == (2, "False")

    live_cluster.delete("PodDisruptionBudget", "etl")
    assert any(each.fails_its_job for each in mirror.drain("a").evictions)
    eventually(lambda: condition(live_cluster.get("Job", "etl"), "Failed"))


def test_new_nodes_fill_as_simulated(live_cluster, tmp_path):
    pool = {"cpu": "2", "zone": "east", "taints": [m.taint("dedicated", "batch")]}
    batch = {"tolerations": [m.toleration("dedicated")]}
    live_cluster.add(m.node("a", **pool))
    Berth(live_cluster).leading()
    mirror = Mirror(live_cluster, tmp_path)
    mirror.apply(
        daemon_set("agent", cpu="500m", priorityClassName="system-node-critical", **batch),
        m.deployment("etl", 4, cpu="1", **batch),
    )

    def act():
        live_cluster.add(m.node("a-new-1", **pool), m.node("a-new-2", **pool))

    outcome = mirror.check(act, add_nodes=2, like="a")
    assert simulation.tally(outcome, "etl") == {"a-new-1": 1, "a-new-2": 1, None: 1}


def test_a_zone_is_lost_as_simulated(live_cluster, tmp_path):
    """The sandbox's nodes can only be not ready, so pods tolerate that just as `unreachable`."""
    live_cluster.add(*(m.node(zone, zone=zone) for zone in "abc"))
    Berth(live_cluster).leading()
    keys = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
    brief = {"tolerations": [m.toleration(key, effect="NoExecute", seconds=1) for key in keys]}

    def spread(name, **fields):
        return {"topologySpreadConstraints": [m.spread({"app": name}, **fields)], **brief}

    db = m.stateful_set("db", 3, **spread("db", nodeTaintsPolicy="Honor"))
    # As on a node with no kubelet, its pod stays Terminating.
    db["spec"]["template"]["metadata"]["finalizers"] = ["example.com/held"]
    Mirror(live_cluster, tmp_path).apply(
        m.deployment("strict", 3, **spread("strict")),
        m.deployment("lenient", 3, **spread("lenient", nodeTaintsPolicy="Honor")),
        db,
    )
    dump = json.loads(live_cluster.kubectl("get", KINDS, "-A", "-o", "json"))["items"]
    outcome = simulation.run(tmp_path, dump, lose=[f"{m.ZONE}=a"])
    expected = Counter(
        (app, bool(node)) for app, _, node in predicted(dump, (), outcome).elements()
    )
    assert (expected["strict", False], expected["lenient", True], expected["db", True]) == (1, 3, 2)

    down = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    live_cluster.kubectl("patch", "node", "a", "--subresource=status", "-p", json.dumps(down))

    def agreed():
        pods = [p for p in live_cluster.list("Pod") if "deletionTimestamp" not in p["metadata"]]
        places = list(map(_place, pods))
        assert all(map(_is_decided, pods))
        assert "a" not in {node for *_, node in places}
        assert Counter((app, bool(node)) for app, _, node in places) == expected
        return True

    eventually(agreed)


def test_what_is_applied_again_is_unchanged(live_cluster, tmp_path):
    """The live pod is pruned and placed, and has all that admission added."""
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "vm"}}
    runtime |= {"handler": "vm", "overhead": {"podFixed": {"cpu": 0.25}}}
    rich = {
        "containers": [m.container(cpu="0.5", env=[{"name": "A", "value": "b"}])],
        "topologySpreadConstraints": [m.spread({"app": "web"}, matchLabelKeys=["tier"])],
        "volumes": [{"name": "scratch", "emptyDir": {}}],
        "runtimeClassName": "vm",
    }
    labels = {"app": "web", "tier": "front"}
    files = [
        m.pod("plain", labels={"app": "plain"}),
        m.pod("rich", labels=labels, priorityClassName="high", **rich),
        m.deployment("web", 2, labels=labels, **rich),
        m.stateful_set("db", 1, **rich),
        m.job("once", 1, annotations=LONG, **rich),
        daemon_set("agent", **rich),
    ]
    live_cluster.add(m.node("a", cpu="16", zone="east"), m.priority_class("high", 10), runtime)
    Berth(live_cluster).leading()
    live_cluster.add(*files)
    eventually(lambda: sum(map(_is_decided, live_cluster.list("Pod"))) == 7)
    # A default that comes later is not given to the pods that exist.
    live_cluster.add(m.priority_class("usual", 5, globalDefault=True))
    for manifests in (files, json.loads(live_cluster.kubectl("get", "all", "-ojson"))["items"]):
        path = simulation.write(tmp_path / "again.json", manifests)
        command = [*COMMAND, "simulate", f"--kubeconfig={live_cluster.kubeconfig}", "-f", path]
        answer = json.loads(subprocess.check_output([*command, "-ojson"], timeout=120))
        assert [note.rpartition(", and ")[2] for note in answer["notes"]] == ["is unchanged."] * 6
        assert {p["name"]: p["node"] for p in answer["pods"]} == live_cluster.placements()
