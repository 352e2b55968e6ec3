"""Configuration files that were written for kube-scheduler 1.35 to 1.37."""

import pytest

from scheduler.config.load import parse_configuration
from scheduler.engine.instructions import Bind
from scheduler.model.errors import UserError
from testkit import manifests as m
from testkit.engine import Rig

ESSENTIAL = "SchedulingGates", "PrioritySort", "DefaultBinder"


def named(*names):
    return [{"name": name} for name in names]


def with_plugins(plugins, **args):
    config = [{"name": "GangScheduling", "args": args}] if args else []
    return {"profiles": [{"plugins": plugins, "pluginConfig": config}]}


@pytest.mark.parametrize(
    ("point", "name", "notice"),
    [
        ("multiPoint", "NodeDeclaredFeatures", None),
        ("preFilter", "NodeDeclaredFeatures", None),
        ("preEnqueue", "GangScheduling", None),
        *(("preFilter", n, None) for n in ("NodeName", "NodeUnschedulable", "TaintToleration")),
        ("multiPoint", "TopologyPlacementGenerator", "native gang"),
        ("multiPoint", "PodGroupPodsCount", "native gang"),
        ("multiPoint", "DeferredPodScheduling", "resize"),
        ("filter", "DeferredPodScheduling", "resize"),
        ("placementGenerate", "TopologyPlacementGenerator", "native gang"),
        ("placementScore", "PodGroupPodsCount", "native gang"),
        ("placementScore", "NodeResourcesFit", "native gang"),
        ("podGroupPostFilter", "DefaultPreemption", "native gang"),
        ("podGroupPostFilter", "DynamicResources", "native gang"),
    ],
)
def test_a_later_name_is_accepted_and_changes_no_default(point, name, notice):
    configuration = parse_configuration(with_plugins({point: {"enabled": named(name)}}))
    assert configuration.profiles == parse_configuration().profiles
    assert bool(configuration.notices) == bool(notice)
    assert all(notice in each for each in configuration.notices)
    assert parse_configuration(with_plugins({point: {"disabled": named(name)}}))


def test_the_filter_for_declared_features_can_be_disabled():
    config = with_plugins({"multiPoint": {"disabled": named("NodeDeclaredFeatures")}})
    pod = m.pod("p", hostNetwork=True, hostUsers=False)
    assert Rig(m.node("n0"), pod, config=config, minor=36).step() == [("p", "n0")]


@pytest.mark.parametrize(
    "plugins",
    [
        {"multiPoint": {"disabled": named("GangScheduling")}},
        {"permit": {"disabled": named("GangScheduling")}},
        {"multiPoint": {"disabled": named("*"), "enabled": named(*ESSENTIAL)}},
    ],
)
@pytest.mark.parametrize(
    ("args", "bound", "noticed"),
    [({}, 0, True), ({"enabled": True}, 0, False), ({"enabled": False}, 1, False)],
)
def test_only_its_own_arg_turns_berths_gangs_off(plugins, args, bound, noticed):
    config = with_plugins(plugins, reserveAfterSeconds=7, **args)
    rig = Rig(m.node("n0"), m.pod("one-of-three", labels=m.member_of("g", 3)), config=config)
    assert sum(isinstance(each, Bind) for each in rig.engine.step(1)) == bound
    assert rig.configuration.profiles[0].gang_args.reserve_after == 7
    about_gangs = [each for each in rig.configuration.notices if "GangScheduling" in each]
    assert ["gangs stay on" in each for each in about_gangs] == [True] * noticed


@pytest.mark.parametrize(
    ("document", "words"),
    [
        ({"featureGates": {"StorageCapacityScore": True}}, 'mean "StorageCapacityScoring"'),
        ({"featureGates": {"StorageCapacityScoring": "yes"}}, "expected true or false"),
        ({"acceptedPodFields": ["newField"]}, r"acceptedPodFields\[0\]: is"),
        (with_plugins({"placementScore": {"enabled": named("NodeName")}}), "not at placementScore"),
    ],
)
def test_a_mistake_is_refused(document, words):
    with pytest.raises(UserError, match=words):
        parse_configuration(document)
