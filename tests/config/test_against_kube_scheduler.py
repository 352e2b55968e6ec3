"""The real kube-scheduler and Berth, given the same files."""

import json
import random
import socket
import subprocess
import threading
from typing import NamedTuple

import pytest
from msgspec.structs import replace

from scheduler.config.load import parse_configuration
from scheduler.framework.runner import Framework
from scheduler.plugins.balanced_allocation import NodeResourcesBalancedAllocation
from scheduler.plugins.inter_pod_affinity import InterPodAffinity
from scheduler.plugins.node_affinity import NodeAffinity
from scheduler.plugins.node_resources_fit import NodeResourcesFit
from scheduler.plugins.pod_topology_spread import PodTopologySpread
from scheduler.plugins.registry import PLUGINS
from scheduler.plugins.volumes.binding import VolumeBinding
from scheduler.sandbox import binaries
from tests.config import cases
from tests.config.files import HEADER, election, top

#: The plugins of kube-scheduler 1.34.
UPSTREAM = {n: p for n, p in PLUGINS.items() if p.upstream and n != "NodeDeclaredFeatures"}


def points_in_1_34(name):
    return [p for p in UPSTREAM[name].points if (name, p) != ("DynamicResources", "score")]


class Verdict(NamedTuple):
    accepted: bool
    log: str
    #: The file as kube-scheduler writes it back, with every default filled in.
    written: str = ""

    def running(self):
        """For each profile: the plugins at each extension point in order, with their weights."""
        records = [json.loads(line) for line in self.log.splitlines() if '"Plugins":' in line]
        return [
            {
                point[0].lower() + point[1:]: [(p["Name"], p["Weight"]) for p in s["Enabled"] or []]
                for point, s in record["Plugins"].items()
            }
            for record in records
        ]


@pytest.fixture
def command(tmp_path):
    """Reading a file needs no API server, so kube-scheduler gets a port that refuses it."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))

        def command(text):
            (tmp_path / "in.yaml").write_text(text, encoding="utf-8")
            return [
                binaries.server("kube-scheduler"),
                f"--config={tmp_path / 'in.yaml'}",
                f"--master=http://127.0.0.1:{closed.getsockname()[1]}",
                "--secure-port=0",
                "--logging-format=json",
                "-v=2",
            ]

        yield command


@pytest.fixture
def kube_scheduler(command, tmp_path):
    def judge(text):
        out = tmp_path / "out.yaml"
        argv = [*command(text), f"--write-config-to={out}"]
        done = subprocess.run(argv, env={}, capture_output=True, text=True, timeout=120)
        if done.returncode:
            return Verdict(False, done.stderr)
        return Verdict(True, done.stderr, out.read_text())

    return judge


def in_effect(configuration):
    """Each profile with what its args come to, whether a default is written out or left out."""

    def settings(profile):
        plugin = Framework(profile, configuration.new_cluster()).plugin
        fit, spread = plugin(NodeResourcesFit), plugin(PodTopologySpread)
        # 1.34 writes no weight for this plugin, to which only later releases give a score.
        scorers = tuple(each for each in profile.scorers if each[0] != "DynamicResources")
        return (
            replace(profile, args={}, scorers=scorers),
            (fit.strategy, fit.weights, fit.curve.tolist()),
            (fit.args.ignored_resources, fit.args.ignored_resource_groups),
            plugin(NodeResourcesBalancedAllocation).resources,
            plugin(NodeAffinity).added,
            (spread.defaults, spread.args.defaulting_type == "List"),
            plugin(InterPodAffinity).args,
            plugin(VolumeBinding).args.bind_timeout_seconds,
        )

    return list(map(settings, configuration.profiles))


def assert_same_plugins(configuration, verdict):
    def scorers(profile):
        return [
            (n, w) for n, w in profile.scorers if n in UPSTREAM and "score" in points_in_1_34(n)
        ]

    def filters(profile):
        return tuple(name for name in profile.filters if name != "NodeDeclaredFeatures")

    assert [(filters(p), scorers(p)) for p in configuration.profiles] == [
        (tuple(dict(points["filter"])), points["score"]) for points in verdict.running()
    ]


def test_what_kube_scheduler_writes_loads_as_berths_defaults(kube_scheduler, load, refusal):
    written = kube_scheduler(HEADER).written
    assert "--take-over-default-scheduler" in refusal(written)

    loaded = load(written, take_over=True)
    defaults = parse_configuration(scheduler_names=["default-scheduler"], take_over=True)
    assert in_effect(loaded) == in_effect(defaults)
    assert loaded.leader_election.lease_name == "kube-scheduler"
    assert (loaded.client_connection.qps, loaded.client_connection.burst) == (50, 100)


def test_the_registry_has_kube_schedulers_plugins_at_their_extension_points(kube_scheduler):
    (running,) = kube_scheduler(HEADER).running()
    assert {point: [name for name, _ in entries] for point, entries in running.items()} == {
        point: [name for name in UPSTREAM if point in points_in_1_34(name)] for point in running
    }


@pytest.mark.parametrize("text", cases.BOTH_ACCEPT.values(), ids=cases.BOTH_ACCEPT)
def test_both_accept_and_fill_in_the_same_defaults(kube_scheduler, load, text):
    verdict = kube_scheduler(text)
    assert verdict.accepted, verdict.log[-500:]
    theirs = load(verdict.written, take_over=True)
    ours = load(text, scheduler_names=[p.scheduler_name for p in theirs.profiles], take_over=True)

    assert_same_plugins(ours, verdict)
    assert in_effect(ours) == in_effect(theirs)
    assert ours.pod_initial_backoff == theirs.pod_initial_backoff
    assert ours.pod_max_backoff == theirs.pod_max_backoff
    assert ours.client_connection.burst == theirs.client_connection.burst
    for field in ("enabled", "lease_namespace", "lease_duration", "renew_deadline", "retry_period"):
        assert getattr(ours.leader_election, field) == getattr(theirs.leader_election, field)


@pytest.mark.parametrize(
    ("text", "words"), cases.BOTH_REFUSE.items(), ids=cases.BOTH_REFUSE.values()
)
def test_both_refuse(kube_scheduler, refusal, text, words):
    assert not kube_scheduler(text).accepted
    assert words in refusal(text)


@pytest.mark.parametrize(
    ("text", "words"), cases.ONLY_BERTH_REFUSES.items(), ids=cases.ONLY_BERTH_REFUSES.values()
)
def test_only_berth_refuses(kube_scheduler, refusal, text, words):
    assert kube_scheduler(text).accepted
    assert words in refusal(text)


@pytest.mark.parametrize("text", cases.ONLY_BERTH_ACCEPTS.values(), ids=cases.ONLY_BERTH_ACCEPTS)
def test_only_berth_accepts(kube_scheduler, load, text):
    assert not kube_scheduler(text).accepted
    assert load(text).profiles[0].filters == parse_configuration().profiles[0].filters


def random_plugin_set(rng, point):
    names = [
        name
        for name, plugin in UPSTREAM.items()
        if not plugin.essential and point in ("multiPoint", *points_in_1_34(name))
    ]
    enabled = rng.sample(names, rng.randrange(5))
    disabled = rng.sample(names, rng.randrange(4))
    if rng.random() < 0.2:
        disabled.append("*")
        if point == "multiPoint":
            enabled += [name for name, plugin in PLUGINS.items() if plugin.essential]
    return {
        "enabled": [{"name": name, "weight": rng.choice([None, 0, 1, 5, 80])} for name in enabled],
        "disabled": [{"name": name} for name in disabled],
    }


def test_random_plugin_lists_give_the_same_order_and_weights(kube_scheduler, load):
    rng = random.Random(0)
    points = ("multiPoint", "preFilter", "filter", "preScore", "score")
    profiles = [
        {
            "schedulerName": f"profile-{index}",
            "plugins": {p: random_plugin_set(rng, p) for p in points if rng.random() < 0.7},
        }
        for index in range(200)
    ]
    text = top(f"profiles: {json.dumps(profiles)}")
    verdict = kube_scheduler(text)
    assert verdict.accepted, verdict.log[-500:]
    assert_same_plugins(load(text), verdict)


def starts_electing(argv):
    """kube-scheduler checks the retry period only when it builds its elector."""
    with subprocess.Popen(argv, env={}, stderr=subprocess.PIPE, text=True) as process:
        deadline = threading.Timer(120, process.kill)
        deadline.start()
        try:
            return any("acquire leader lease" in line for line in process.stderr)
        finally:
            deadline.cancel()
            process.kill()


def test_both_need_a_renew_deadline_over_a_jittered_retry(command, load, refusal):
    def timing(deadline):
        text = election(f"renewDeadline: {deadline}, retryPeriod: 3s")
        return f"{text}delayCacheUntilActive: true"

    assert starts_electing(command(timing("3601ms")))
    assert load(timing("3601ms")).leader_election.renew_deadline == 3.601
    assert not starts_electing(command(timing("3600ms")))
    assert "3.6s must be more than 1.2 times retryPeriod" in refusal(timing("3600ms"))
