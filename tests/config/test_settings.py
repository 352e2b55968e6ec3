"""What each field comes to, and what is said of those that come to nothing."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scheduler.config.load import parse_configuration
from scheduler.framework.configuration import ClientConnection, LeaderElection
from scheduler.framework.runner import Framework
from scheduler.model.affinity import SpreadConstraint
from scheduler.model.documents import parse_documents
from scheduler.model.errors import UserError
from scheduler.plugins.balanced_allocation import NodeResourcesBalancedAllocation
from scheduler.plugins.inter_pod_affinity import InterPodAffinity, InterPodAffinityArgs
from scheduler.plugins.node_affinity import NodeAffinity
from scheduler.plugins.node_resources_fit import (
    NodeResourcesFit,
    NodeResourcesFitArgs,
    Ratio,
    ScoringStrategy,
    ShapePoint,
    WeightedResource,
)
from scheduler.plugins.pod_topology_spread import PodTopologySpread
from scheduler.plugins.registry import PLUGINS
from testkit import manifests as m
from tests.config import files
from tests.config.cases import BOTH_ACCEPT


def plugin_in(configuration, plugin):
    return Framework(configuration.profiles[0], configuration.new_cluster()).plugin(plugin)


def fit(strategy="LeastAllocated", resources=(), shape=None, **ignored):
    ratio = shape and Ratio(tuple(ShapePoint(*point) for point in shape))
    weighted = tuple(WeightedResource(*each) for each in resources)
    return NodeResourcesFitArgs(ScoringStrategy(strategy, weighted, ratio), **ignored)


@pytest.mark.parametrize(
    ("case", "plugin", "expected"),
    [
        ("MostAllocated", NodeResourcesFit, fit("MostAllocated")),
        (
            "weighted resources",
            NodeResourcesFit,
            fit("MostAllocated", [("cpu", 0), ("nvidia.com/gpu", 100)]),
        ),
        ("a shape", NodeResourcesFit, fit("RequestedToCapacityRatio", shape=[(0, 10), (100, 0)])),
        (
            "ignored resources",
            NodeResourcesFit,
            fit(ignored_resources=("a.io/b",), ignored_resource_groups=("c.io",)),
        ),
        ("hard weight 0", InterPodAffinity, InterPodAffinityArgs(0, False)),
        ("ignored preferences", InterPodAffinity, InterPodAffinityArgs(1, True)),
    ],
)
def test_args_reach_the_plugin(load, case, plugin, expected):
    assert plugin_in(load(BOTH_ACCEPT[case]), plugin).args == expected


def test_an_unused_shape_changes_no_score(load):
    def scores(case):
        configuration = load(BOTH_ACCEPT[case])
        plugin = plugin_in(configuration, NodeResourcesFit)
        for cpu in "248":
            plugin.cluster.update(m.record(m.node(f"n{cpu}", cpu=cpu)))
        return plugin.score(m.record(m.pod("p", cpu="1")), np.arange(3)).tolist()

    assert scores("an unused shape") == scores("MostAllocated") == [25, 13, 6]


def test_the_balanced_resources_are_read(load):
    args = plugin_in(load(BOTH_ACCEPT["balanced resources"]), NodeResourcesBalancedAllocation).args
    assert [resource.name for resource in args.resources] == ["cpu", "a.io/b"]


def test_default_constraints_replace_the_systems(load):
    assert plugin_in(load(BOTH_ACCEPT["no default constraints"]), PodTopologySpread).defaults == ()
    assert plugin_in(load(BOTH_ACCEPT["default constraints"]), PodTopologySpread).defaults == (
        SpreadConstraint("zone", 1, hard=True, min_domains=3, honor_taints=True),
        SpreadConstraint("zone", 2, hard=False),
    )


def test_added_affinity_selects_nodes(load):
    (term,) = plugin_in(load(BOTH_ACCEPT["added affinity"]), NodeAffinity).added.required
    assert [term.labels.matches({"a": value}) for value in "34"] == [False, True]

    affinity = plugin_in(load(BOTH_ACCEPT["a preference"]), NodeAffinity).added
    ((weight, term),) = affinity.preferred
    assert (affinity.required, weight, term.labels.matches({"a": ""})) == (None, 500, True)


def test_one_profiles_args_leave_the_next_alone(load):
    config = "[{name: InterPodAffinity, args: {hardPodAffinityWeight: 9}}]"
    text = files.top(
        f"profiles: [{{schedulerName: a, pluginConfig: {config}}}, {{schedulerName: b}}]"
    )
    weights = [InterPodAffinity.args_in(p).hard_pod_affinity_weight for p in load(text).profiles]
    assert weights == [9, 1]


def test_the_process_wide_sections_are_read(load):
    configuration = load(
        files.top(
            "podInitialBackoffSeconds: 2\npodMaxBackoffSeconds: 60\n"
            "clientConnection: {kubeconfig: a.conf, qps: 0.5, burst: 7}\n"
            "leaderElection: {resourceName: mine, resourceNamespace: ops,"
            " leaseDuration: 1m30s, renewDeadline: .5m, retryPeriod: 1500ms}"
        )
    )
    assert (configuration.pod_initial_backoff, configuration.pod_max_backoff) == (2, 60)
    assert configuration.client_connection == ClientConnection("a.conf", 0.5, 7)
    assert configuration.leader_election == LeaderElection("mine", "ops", True, 90, 30, 1.5)
    assert configuration.notices == ()


@pytest.mark.parametrize("qps", [0, -1])
def test_a_rate_that_is_not_positive_is_no_limit(qps):
    assert parse_configuration({"clientConnection": {"qps": qps}}).client_connection.qps is None


NOTICES = {
    files.top("parallelism: 4"): "parallelism: has no effect",
    files.top("percentageOfNodesToScore: 50"): "Berth scores every node",
    files.top("enableProfiling: true"): "enableProfiling: has no effect",
    files.top("clientConnection: {burst: 5}"): "burst: has no effect without a positive qps",
    files.top("clientConnection: {contentType: application/cbor}"): "Berth speaks JSON",
    BOTH_ACCEPT["a profile's percentage"]: "profiles[0].percentageOfNodesToScore: has no effect",
    BOTH_ACCEPT["a weight on a filter"]: "only a score has a weight",
    BOTH_ACCEPT["disabled where it does not run"]: "ImageLocality does not run at filter",
    BOTH_ACCEPT["a removed plugin disabled"]: "Kubernetes has removed EBSLimits",
    files.args("VolumeBinding", "shape: [{}, {}]"): "shape: has no effect: utilization must rise",
    BOTH_ACCEPT["preemption args"]: "every node is considered",
    BOTH_ACCEPT["an unused shape"]: "has no effect while type is MostAllocated",
    BOTH_ACCEPT["default constraints"]: "matchLabelKeys: has no effect",
    BOTH_ACCEPT["an empty term"]: "this profile can place no pod",
    BOTH_ACCEPT["a preference with no weight"]: "has no effect without a weight",
    files.plugins("preBind: {disabled: [{name: VolumeBinding}]}"): "preBind is part of filter",
    files.plugins("preFilter: {disabled: [{name: NodePorts}]}"): "preFilter is part of filter",
    files.strategy("type: MostAllocated, resources: [{name: memroy}]"): 'Did you mean "memory"?',
    files.args("NodeResourcesFit", "ignoredResources: [cpu]"): "only extended resources",
    files.profile(
        "plugins: {multiPoint: {disabled: [{name: NodeAffinity}]}},"
        "pluginConfig: [{name: NodeAffinity}]"
    ): "pluginConfig[0]: has no effect: NodeAffinity is disabled",
}


@pytest.mark.parametrize(("text", "words"), NOTICES.items(), ids=NOTICES.values())
def test_a_setting_without_effect_gets_one_notice(load, text, words):
    (notice,) = load(text).notices
    assert "berth.yaml: " in notice
    assert words in notice


@pytest.mark.parametrize(
    "case", ["null fields", "no scores", "one score", "weighted resources", "claim args"]
)
def test_a_setting_with_effect_gets_none(load, case):
    assert load(BOTH_ACCEPT[case]).notices == ()


def test_turning_off_every_default_says_that_resource_claims_still_hold_pods_back(load):
    gangs, claims = load(BOTH_ACCEPT["no defaults"]).notices
    assert "gangs stay on" in gangs
    assert "DynamicResources" in claims


def test_an_error_cannot_forge_a_line_or_flood_the_terminal(refusal):
    assert refusal(files.top(r'"a\nb\e[2J": 1')).startswith(r"a\nb\x1b[2J: unknown field")
    assert len(refusal(files.plugins(f"score: {{enabled: [{{name: {'x' * 9000}}}]}}"))) < 300


def slots(value):
    """Every container in a document, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


DOCUMENTS = [parse_documents(text.encode(), "case")[0] for text in BOTH_ACCEPT.values()]
JUNK = st.recursive(
    st.sampled_from([None, True, -1, 2**64, 10**400, "", "*", "\ud800", *PLUGINS])
    | st.floats()
    | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=3,
)


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(st.sampled_from(DOCUMENTS), st.data())
def test_any_value_in_any_field_loads_or_is_refused_in_one_line(document, data):
    document = copy.deepcopy(document)
    container, key = data.draw(st.sampled_from(list(slots(document))))
    container[key] = data.draw(JUNK)
    try:
        lines = parse_configuration(document).notices
    except UserError as error:
        lines = [str(error)]
    assert all(line.isprintable() for line in lines)
