"""Finding a plugin by its entry point, and what the commands do without it."""

import json
import sys

import pytest

from scheduler.config.load import parse_configuration
from scheduler.model.errors import UserError
from testkit import manifests as m
from testkit.engine import HEADER
from testkit.plugins import enabling, package
from tests.advice.command import berth, saved

IMPORTS = "from berth_scheduler import *\nfrom msgspec import Struct\n"
TEAMS = f"""{IMPORTS}
class Meta(Struct):
    labels: dict[str, str] = {{}}
    annotations: dict[str, str] = {{}}

NAMESPACES = Kind("v1", "Namespace", "namespaces", spec=Meta, field="metadata")
LIMITS = Kind("v1", "ConfigMap", "configmaps", spec=dict[str, str], field="data", namespaced=True)

class Teams(Filter):
    watches = NAMESPACES, LIMITS
    annotations = ("example.com/team",)

    class Args(Struct, rename="camel"):
        must_match: bool

    def filter(self, pod):
        team = self.cluster.objects(NAMESPACES)[pod.namespace].annotations["team"]
        team = self.cluster.objects(LIMITS)["default/aliases"][team]
        owned = self.cluster.nodes.map(lambda n: n.annotations.get("example.com/team") == team)
        yield Rejection("node(s) belong to another team", ~owned)
"""
TEAMS_ON = HEADER | enabling("Teams", {"mustMatch": True})


def refusal(document):
    with pytest.raises(UserError) as error:
        parse_configuration(document)
    return str(error.value)


def test_only_the_entry_points_that_a_profile_names_are_imported(site):
    package(site, "teams", TEAMS, Teams="Teams")
    package(site, "unnamed", "raise SystemExit", Unnamed="Unnamed")
    (profile,) = parse_configuration(TEAMS_ON).profiles
    assert (profile.filters[-1], profile.args["Teams"].must_match) == ("Teams", True)
    assert "unnamed" not in sys.modules


def test_a_profile_cannot_name_a_module(site):
    package(site, "teams", TEAMS)
    assert "unknown plugin" in refusal(enabling("teams:Teams"))
    assert "teams" not in sys.modules


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (None, "mustMatch: is required"),
        ({"mustMatch": "yes"}, "mustMatch: expected true or false"),
        ({"mustMach": True}, 'mustMach: unknown field. Did you mean "mustMatch"?'),
    ],
)
def test_args_are_checked(site, args, words):
    package(site, "teams", TEAMS, Teams="Teams")
    assert words in refusal(enabling("Teams", args))


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import nothing_such", "cannot import broken:P: ModuleNotFoundError"),
        ("P = 1", "must be a subclass of"),
        ("class P(Filter): pass", "lacks the method filter"),
        ("class P(Filter):\n filter = score = print", "never runs unless it is also a Scorer"),
        ("class P(Filter):\n filter = print\n class Args: pass", "msgspec.Struct as its Args"),
        ("class P(Filter):\n filter = print\n annotations = 'a'", "tuple of keys"),
        ("x = 1\nundefined", "broken.py:4)"),
        ("K = Kind('v1', 'secrets', 'Secret', spec=dict)", "a Kind is written as in"),
        ("class P(Filter):\n filter = print\n watches = ['racks']", "tuple of Kinds"),
        ("K = Kind('v1', 'Secret', 'secrets')", "the Kind Secret needs a spec"),
    ],
)
def test_what_is_no_plugin_is_refused(site, source, words):
    package(site, "broken", IMPORTS + source, P="P")
    assert words in refusal(enabling("P"))


def test_a_name_that_is_taken_is_refused(site):
    package(site, "one", TEAMS, Teams="Teams", NodePorts="Teams")
    package(site, "two", TEAMS, Teams="Teams")
    assert "each have a plugin Teams" in refusal(TEAMS_ON)
    assert "Berth and the package one each" in refusal(enabling("NodePorts"))


def owned(node, team):
    node["metadata"]["annotations"] = {"example.com/team": team, "example.com/secret": "hunter2"}
    return node


ALIASES = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "aliases"}}
CLUSTER = [
    owned(m.node("a"), "red"),
    owned(m.node("b"), "blue"),
    m.namespace("default") | {"metadata": {"name": "default", "annotations": {"team": "b"}}},
    ALIASES | {"data": {"b": "blue"}, "binaryData": {"key": "hunter2"}},
    m.pod(
        "berth-1",
        namespace="kube-system",
        node="a",
        metadata={"annotations": {"berth/config": json.dumps(TEAMS_ON)}},
    ),
]


def simulated(folder, cluster, *others):
    files = saved(folder / "app.yaml", [m.pod("p"), *others])
    return berth("simulate", "-f", files, "--cluster", cluster, "-o", "json")


def test_a_snapshot_keeps_what_the_plugin_reads_and_no_more(site, tmp_path):
    package(site, "teams", TEAMS, Teams="Teams")
    whole = saved(tmp_path / "cluster.yaml", CLUSTER)
    snapshot = saved(tmp_path / "snapshot.json", berth("snapshot", "--cluster", whole).out)
    assert "hunter2" not in snapshot.read_text()
    for cluster in (whole, snapshot):
        outcome = simulated(tmp_path, cluster)
        assert (outcome.status, outcome.json["pods"][0]["node"]) == (0, "b")


def test_simulate_applies_objects_of_a_watched_kind(site, tmp_path):
    package(site, "teams", TEAMS, Teams="Teams")
    cluster = saved(tmp_path / "cluster.yaml", CLUSTER)
    answer = simulated(tmp_path, cluster, ALIASES | {"data": {"b": "red"}}).json
    assert (answer["pods"][0]["node"], answer["notJudged"]) == ("a", [])


def test_without_the_package_the_rest_of_the_profile_holds_and_nothing_passes(tmp_path):
    profile = TEAMS_ON["profiles"][0] | {"schedulerName": "custom"}
    config = {"berth/config": json.dumps(HEADER | {"profiles": [profile]})}
    release = m.pod("berth-1", namespace="kube-system", node="a", metadata={"annotations": config})
    stuck = m.pod("p", scheduler="custom", nodeSelector={"pool": "gpus"})
    cluster = saved(tmp_path / "c.yaml", [m.node("a", labels={"pool": "gpu"}), release, stuck])

    outcome = berth("explain", "p", "--cluster", cluster, "-o", "json")
    assert "berth-1 for custom" in outcome.json["configuration"]
    (warning,) = outcome.json["warnings"]
    assert "Teams is left out" in warning
    assert "not installed" in warning
    assert all("Teams" in fix["summary"] and not fix["command"] for fix in outcome.json["fixes"])
    assert outcome.json["fixes"]
    for name, status in (("custom", 1), ("berth", 0)):
        files = saved(tmp_path / "app.yaml", [m.pod("new", scheduler=name)])
        for command in ("simulate", "explain"):
            assert berth(command, "-f", files, "--cluster", cluster).status == status


def test_a_snapshot_that_was_taken_without_the_plugin_says_so(tmp_path, monkeypatch):
    whole = saved(tmp_path / "cluster.yaml", CLUSTER)
    snapshot = saved(tmp_path / "snapshot.json", berth("snapshot", "--cluster", whole).out)
    package(tmp_path, "teams_later", TEAMS, Teams="Teams")
    monkeypatch.syspath_prepend(tmp_path)
    outcome = simulated(tmp_path, snapshot)
    assert outcome.status == 1
    assert "the snapshot was taken without it" in outcome.json["warnings"][0]


def test_a_tenant_cannot_have_a_plugin_loaded_or_its_objects_kept(site, tmp_path):
    package(site, "teams", TEAMS, Teams="Teams")
    forged = m.pod(
        "forged", node="a", metadata={"annotations": {"berth/config": json.dumps(TEAMS_ON)}}
    )
    outcome = berth("snapshot", "--cluster", saved(tmp_path / "c.yaml", [*CLUSTER[:-1], forged]))
    assert "aliases" not in outcome.out
    assert "outside kube-system" in outcome.err
    assert "teams" not in sys.modules


def test_a_file_with_an_object_that_does_not_match_is_refused(site, tmp_path):
    package(site, "teams", TEAMS, Teams="Teams")
    cluster = saved(tmp_path / "cluster.yaml", CLUSTER)
    outcome = simulated(tmp_path, cluster, ALIASES | {"data": {"b": 1}})
    assert outcome.status == 2
    assert "ConfigMap default/aliases does not match" in outcome.err


BOOM = f"""{IMPORTS}
class Boom(Filter):
    def filter(self, pod):
        if pod.name.startswith("cursed"):
            raise ValueError("\\x1b[2J")
"""


def test_a_fault_costs_only_that_pod_in_the_commands_too(site, tmp_path):
    package(site, "boom", BOOM, Boom="Boom")
    members = [m.pod(name, labels=m.member_of("g", 2)) for name in ("cursed-member", "b", "c")]
    cluster = saved(tmp_path / "c.yaml", [m.node("a"), m.pod("cursed-other"), *members])
    flags = (
        "--cluster",
        cluster,
        "--config",
        saved(tmp_path / "k.yaml", [HEADER | enabling("Boom")]),
    )
    assert berth("simulate", "-f", saved(tmp_path / "ok.yaml", [m.pod("p")]), *flags).status == 0
    assert berth("explain", "b", *flags).status == 0

    for command in ("simulate", "explain"):
        outcome = berth(command, "-f", saved(tmp_path / "bad.yaml", [m.pod("cursed")]), *flags)
        assert outcome.status == 1
        assert "plugin Boom failed in filter: ValueError" in outcome.prose
        assert "boom.py:7" in "".join(outcome.out.split())
        assert "\x1b" not in outcome.out + outcome.err
