"""Two replicas, pods arriving throughout, and one thing after another going wrong."""

import itertools
import signal
import threading
import time
from contextlib import suppress

import pytest
import yaml

from scheduler.kube.client.errors import ApiError
from scheduler.sandbox.control_plane import ADMIN
from testkit import manifests as m
from testkit.audit import Audit
from testkit.berth import QUICK_LEASE, Berth, holder
from testkit.cluster import eventually

NODES = 9


class Traffic:
    """Keeps the cluster nearly full, so that a stale view soon overcommits a node.

    Every pod repels its own app's others. One app also spreads by zone, and grows a pod at a time:
    Bindings that are in flight together commit in any order, which says nothing about skew.
    """

    def __init__(self, cluster):
        self._cluster = cluster
        self._serial = itertools.count()
        self._stop = threading.Event()

    def __enter__(self):
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def _run(self):
        while not self._stop.wait(0.05):
            with suppress(ConnectionError, ApiError):
                self._turn_over()

    def _turn_over(self):
        pods = self._cluster.placements("app,app!=spread")
        by_age = sorted((name for name, node in pods.items() if node), key=lambda n: int(n[4:]))
        for name in by_age[:3] if len(by_age) > 5 * NODES else ():
            self._cluster.delete("Pod", name, grace=0)
        if len(pods) - len(by_age) < 20:
            self.burst(4)
        spreading = self._cluster.placements("app=spread")
        if all(spreading.values()) and len(spreading) < 60:
            rules = [m.spread({"app": "spread"})]
            name = f"spread-{next(self._serial)}"
            self._cluster.add(
                m.pod(name, labels={"app": "spread"}, topologySpreadConstraints=rules)
            )

    def burst(self, count):
        for number in itertools.islice(self._serial, count):
            app = {"app": f"app-{number // 6}"}
            size = {"cpu": f"{400 + 100 * (number % 5)}m", "gpu": 1 if number % 7 == 0 else None}
            self._cluster.add(
                m.pod(f"pod-{number}", labels=app, affinity=m.pod_anti_affinity(app), **size)
            )


class Stage:
    def __init__(self, cluster, proxy, audit, traffic):
        self.cluster, self.proxy, self.audit, self.traffic = cluster, proxy, audit, traffic

    def start(self, kubeconfig=None):
        return Berth(self.cluster, kubeconfig=kubeconfig, config=QUICK_LEASE)

    def pair(self):
        """The leader, behind the proxy, and a standby."""
        leader = self.start(self.proxy.kubeconfig).leading()
        standby = self.start().ready()
        self.goes_on()
        return leader, standby

    def goes_on(self, binds=25):
        target = self.audit.binds() + binds
        eventually(lambda: self.audit.binds() >= target, timeout=120, interval=0.2)


@pytest.fixture
def stage(cluster, proxy):
    cluster.add(*(m.node(f"n{n}", gpu=2, zone=f"z{n % 3}") for n in range(NODES)))
    with Audit(cluster) as audit:
        with Traffic(cluster) as traffic:
            stage = Stage(cluster, proxy, audit, traffic)
            yield stage
            stage.goes_on()
        audit.check()


def test_the_leader_is_killed_in_the_middle_of_a_burst(stage):
    leader, standby = stage.pair()
    in_flight = stage.proxy.hold("POST", "/binding$", times=4)
    eventually(lambda: len(in_flight.hits) == 4)
    leader.process.kill()
    assert 201 in stage.proxy.release(in_flight)
    standby.leading()


def test_a_leader_paused_past_its_lease_writes_nothing_when_it_wakes(stage):
    leader, standby = stage.pair()
    # Bindings that are told to wait are in the queue of writes when the process stops.
    with stage.proxy.answer(429, "POST", "/binding$", times=None, retry_after=1) as throttled:
        eventually(lambda: len(throttled.hits) >= 3)
        leader.process.popen.send_signal(signal.SIGSTOP)
        standby.leading()
    stage.goes_on()

    woken = time.monotonic()
    leader.process.popen.send_signal(signal.SIGCONT)

    eventually(lambda: leader.log.rfind("Standing by") > leader.log.rfind("Lost Lease") > 0)
    stage.goes_on()
    writes = [r for r in stage.proxy.requests() if r.method not in ("GET", "WATCH")]
    assert [r.path for r in writes if r.arrived > woken] == []
    assert leader.metric("berth_leader") == 0


def test_a_leader_cut_off_from_the_api_server_stops_and_can_lead_again(stage):
    leader, standby = stage.pair()
    with stage.proxy.refusing():
        standby.leading()
        assert leader.metric("berth_leader") == 0
        stage.goes_on()
    assert standby.process.stop() == 0
    leader.leading()


def test_the_api_server_restarts(stage):
    replicas = stage.pair()
    stage.cluster.plane.restart_api_server()
    stage.goes_on()
    for replica in replicas:
        replica.ready()
    assert holder(stage.cluster)


def test_watches_expire(stage):
    stage.start(stage.proxy.kubeconfig).leading()
    for _ in range(3):
        stage.proxy.expire_watches()
        stage.goes_on()
    assert len(stage.proxy.requests("GET", r"/api/v1/pods\?.*Succeeded")) >= 3


@pytest.mark.parametrize("fault", ["429", "500", "lost reply"])
def test_requests_of_every_kind_fail_now_and_then(stage, fault):
    berth = stage.start(stage.proxy.kubeconfig).leading()
    targets = [("POST", "/binding$"), ("POST", "/events"), ("PATCH", "/status"), ("PUT", "/leases")]
    rules = []
    for _ in range(3):
        for method, path in targets:
            times = 1 if method == "PUT" else 6
            if fault == "lost reply":
                rules.append(stage.proxy.lose_reply(method, path, times=times))
            else:
                rules.append(
                    stage.proxy.answer(int(fault), method, path, times=times, retry_after=1)
                )
        stage.goes_on()
    eventually(lambda: all(rule.hits for rule in rules))
    berth.process.check()


def test_the_watch_of_pods_goes_silent(stage):
    berth = stage.start(stage.proxy.kubeconfig).leading()
    stage.goes_on()
    stage.proxy.silence_watches("/pods").remove()
    eventually(lambda: berth.get("/readyz")[0] == 503)


def test_the_token_is_rotated(stage, tmp_path):
    cluster, token = stage.cluster, tmp_path / "token"
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "berth"}}
    binding = m.cluster_role_binding("cluster-admin", "system:serviceaccount:default:berth")
    cluster.add(account, binding)
    token.write_text(first := cluster.kubectl("create", "token", "berth").strip())
    config = yaml.safe_load(stage.proxy.kubeconfig_for(ADMIN).read_text())
    config["users"][0]["user"] = {"tokenFile": str(token)}
    (tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
    berth = stage.start(tmp_path / "kubeconfig").leading()
    stage.goes_on()

    # A token dies with its account, as soon as the API server's cache of it runs out.
    cluster.delete("ServiceAccount", "berth")
    cluster.add(account)
    token.write_text(cluster.kubectl("create", "token", "berth").strip())

    def renewed():
        latest = stage.proxy.requests("POST", "/binding$")[-1]
        return latest.status == 201 and first not in latest.headers["Authorization"]

    eventually(renewed)
    assert any(request.status == 401 for request in stage.proxy.requests())
    berth.process.check()
