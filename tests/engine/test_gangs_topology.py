"""Gangs that require or prefer a domain: where they start, preempt and reserve."""

import math
from collections import Counter

import pytest

from testkit import conventions as c
from testkit import manifests as m
from testkit import volumes as v
from testkit.engine import STRICT, Rig
from testkit.gangs import gang, holder, job, placed, victims
from testkit.racks import rack_of, racks, racks_used

REQUIRED, PREFERRED = {c.REQUIRED: c.RACK}, {c.PREFERRED: c.RACK}


def asking(rule, name="g", count=4, minimum=None, **spec):
    return [c.annotated(pod, rule) for pod in gang(name, count, minimum or count, cpu="4", **spec)]


def filling(*node_names, **spec):
    return [job(f"on-{name}", node=name, **{"cpu": "4"} | spec) for name in node_names]


def everywhere(nodes, **spec):
    return filling(*(node["metadata"]["name"] for node in nodes), **spec)


def nominated(rig):
    return {pod.name: pod.node_name for pod in rig.engine.cluster.nominations}


def plain(count):
    return [m.pod(f"g-{index}", cpu="4") for index in range(count)]


def in_volcano(count, **topology):
    members = [c.in_volcano_group(pod, "g") for pod in plain(count)]
    return [c.volcano_group("g", count, networkTopology=topology), *members]


def in_native(count, **fields):
    members = [c.in_native_group(pod, "g") for pod in plain(count)]
    return [c.native_group("g", count, topology=c.RACK, **fields), *members]


WAYS_TO_REQUIRE = {
    "Kueue's annotation": asking(REQUIRED, count=8),
    "Volcano's tier": in_volcano(8, mode="hard", highestTierAllowed=1),
    "Volcano's default mode": in_volcano(8, highestTierAllowed=1),
    "Volcano's tier name": in_volcano(8, highestTierName="rack"),
    "1.36": in_native(8, version="v1alpha2"),
    "1.37": in_native(8),
}


@pytest.mark.parametrize("way", WAYS_TO_REQUIRE)
def test_a_gang_waits_for_one_domain_and_says_how_near_it_came(way):
    rig = Rig(*racks(a=5, b=8, c=4), *(blockers := filling("b0", "b1")), *WAYS_TO_REQUIRE[way])
    messages = {message for _, message in rig.step()}
    assert messages == {
        "0/17 nodes are available: 8 Insufficient cpu, 9 node(s) were outside the gang's rack. "
        "gang g: the best rack holds 6 of 8, so none is placed."
    }
    rig.delete(blockers[0])
    assert all("the best rack holds 7 of 8" in message for _, message in rig.step(11))
    rig.delete(blockers[1])
    assert racks_used(placed(rig, after=11)) == {"b": 8}


def test_it_takes_the_fullest_domain_that_holds_it():
    assert racks_used(placed(Rig(*racks(a=3, b=9, c=5), *asking(REQUIRED)))) == {"c": 4}


def test_a_label_that_no_node_has_is_named():
    rig = Rig(*racks(a=4), *asking({c.REQUIRED: "example.com/block"}))
    [message] = {message for _, message in rig.step()}
    assert "it requires one value of the label example.com/block, which no node has" in message
    rig.update(*(m.node(f"a{i}", labels={"example.com/block": "x"}) for i in range(4)))
    assert len(placed(rig, after=11)) == 4


def test_a_node_without_the_label_is_in_no_domain():
    assert not placed(Rig(*racks(a=3), *(m.node(f"n{i}") for i in range(4)), *asking(REQUIRED)))


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        (asking({c.REQUIRED: "a rack"}), f'{c.REQUIRED} is "a rack", which is not the key of'),
        (asking({"kueue.x-k8s.io/podset-slice-required-topology": c.RACK}), "does not evaluate"),
        (
            in_volcano(4, highestTierAllowed=3),
            "the tier 3, which is not among Berth's topologyKeys",
        ),
        (in_volcano(4, highestTierName="spine"), "the tier spine"),
    ],
)
def test_a_rule_that_cannot_be_honoured_holds_the_gang_by_name(members, cause):
    answers = Rig(*racks(a=4), *members).step()
    assert len(answers) == 4
    assert all(cause in message for _, message in answers)


def test_a_domain_that_kueue_has_chosen_is_left_to_its_node_selector():
    admitted = asking(REQUIRED | {"kueue.x-k8s.io/workload": "w"})
    assert len(placed(Rig(*racks(a=2, b=2), *admitted))) == 4


@pytest.mark.parametrize(
    "members", [asking(PREFERRED, count=6), in_volcano(6, mode="soft", highestTierAllowed=1)]
)
def test_a_preference_that_no_domain_meets_takes_few_domains(members):
    rig = Rig(*racks(a=2, b=4, c=1, d=1, e=1, f=1), *members)
    assert racks_used(placed(rig)) == {"b": 4, "a": 2}


def test_a_preferred_label_need_not_be_among_the_topology_keys():
    nodes = [m.node(f"n{i}", labels={"block": "xyyxzzyy"[i]}) for i in range(8)]
    nodes = placed(Rig(*nodes, *asking({c.PREFERRED: "block"})))
    assert set(nodes.values()) == {"n1", "n2", "n6", "n7"}


def test_a_gang_that_requires_a_zone_still_gets_one_rack():
    rig = Rig(*racks(a=3, b=4, c=3), *asking({c.REQUIRED: m.ZONE}))
    assert racks_used(placed(rig)) == {"b": 4}


def test_a_replacement_waits_for_its_peers_domain():
    members = asking(REQUIRED)
    rig = Rig(*racks(a=4, b=8), *members)
    lost = placed(rig)["g-0"]
    rig.delete(members[0], m.node(lost))
    rig.update(c.annotated(m.pod("again", cpu="4", labels=m.member_of("g", 4)), REQUIRED))
    [(_, message)] = rig.step(1)
    assert message.endswith("gang g: it needs 1 more, and the rack that it runs in holds 0.")
    rig.update(m.node("a9", labels={c.RACK: "a"}))
    assert placed(rig, after=11) == {"again": "a9"}


def test_a_replacement_joins_peers_in_either_of_their_racks():
    peers = [
        m.pod(f"g-{name}", node=name, cpu="4", labels=m.member_of("g", 4))
        for name in ("a0", "a1", "b0")
    ]
    for seed in range(5):
        rig = Rig(*racks(a=2, b=2, c=8), *peers, *gang("g", 1, 4, cpu="4"), seed=seed)
        assert placed(rig) == {"g-0": "b1"}


def test_members_past_the_minimum_stay_in_the_domain():
    rig = Rig(*racks(a=3, b=2), *asking(REQUIRED, count=5, minimum=2))
    assert racks_used(placed(rig)) == {"a": 3}
    assert not placed(rig, after=11)


def test_the_annotation_alone_keeps_a_workloads_pods_in_the_roomiest_domain():
    rig, owner = Rig(*racks(a=1, b=3, c=2)), m.owned_by(m.replica_set("web"))
    nodes = {}
    for index in range(4):
        rig.update(c.annotated(m.pod(f"web-{index}", cpu="4", metadata=owner), REQUIRED))
        nodes |= placed(rig)
    assert racks_used(nodes) == {"b": 3}


def annotated_job(parallelism, completions=None):
    made = m.job("t", parallelism, annotations=REQUIRED)
    made["spec"]["completions"], made["metadata"]["uid"] = completions or parallelism, "t"
    pods = (m.pod(f"t-{i}", cpu="4", metadata=m.owned_by(made)) for i in range(parallelism))
    return made, [c.annotated(pod, REQUIRED) for pod in pods]


def test_a_job_that_requires_a_domain_starts_whole_though_it_gives_no_minimum():
    made, (first, *rest) = annotated_job(4)
    rig = Rig(*racks(a=3, b=3), first)
    assert not placed(rig)
    rig.update(made)
    assert not placed(rig, after=1)
    rig.update(*rest)
    assert not placed(rig, after=11)
    rig.update(*racks(b=4))
    assert racks_used(placed(rig, after=11)) == {"b": 4}


def test_such_a_job_starts_once_it_is_made_smaller():
    made, pods = annotated_job(4)
    rig = Rig(*racks(a=3), made, *pods[:3])
    assert not placed(rig)
    rig.update(annotated_job(3)[0])
    assert racks_used(placed(rig, after=2)) == {"a": 3}


def test_such_a_jobs_last_wave_and_its_replacements_need_no_more_than_they_have():
    made, pods = annotated_job(4, completions=6)
    rig = Rig(*racks(a=2), made | {"status": {"succeeded": 4}}, *pods[:2])
    assert racks_used(placed(rig)) == {"a": 2}

    made, pods = annotated_job(4)
    pods[0]["spec"]["nodeName"] = "a0"
    assert racks_used(placed(Rig(*racks(a=2, b=4), made, *pods[:2]))) == {"a": 1}


def role(name, count, minimum, rule=REQUIRED, **spec):
    labels = m.member_of("g", minimum) | {"training.kubeflow.org/replica-type": name}
    pods = (m.pod(f"{name}-{i}", labels=labels, **{"cpu": "4"} | spec) for i in range(count))
    return [c.annotated(pod, rule) for pod in pods]


def test_each_template_gets_a_domain_of_its_own_if_it_must():
    nodes = placed(Rig(*racks(a=2, b=3, c=1), *role("ps", 2, 5), *role("worker", 3, 5)))
    assert Counter((name[:2], rack_of(node)) for name, node in nodes.items()) == {
        ("ps", "a"): 2,
        ("wo", "b"): 3,
    }


def test_templates_share_a_domain_if_they_can():
    rig = Rig(*racks(a=2, b=3, c=5), *role("ps", 2, 5), *role("worker", 3, 5))
    assert racks_used(placed(rig)) == {"c": 5}


def test_templates_of_one_pod_set_group_share_a_domain():
    together = REQUIRED | {"kueue.x-k8s.io/podset-group-name": "all"}
    rig = Rig(*racks(a=4, b=3), *role("ps", 2, 5, together, cpu="3"), *role("w", 3, 5, together))
    assert all("the best rack holds 4 of 5" in message for _, message in rig.step())


def test_the_message_names_the_pod_set_that_lacks_a_domain():
    rig = Rig(*racks(a=3, b=3), *role("launcher", 1, 5, {}, cpu="0"), *role("worker", 4, 5))
    assert all("the best rack holds 3 of 4 in worker" in message for _, message in rig.step())


def test_a_domain_that_only_seems_to_hold_it_is_passed_over():
    """The sums know nothing of spread constraints."""
    spread = [m.spread(m.member_of("g", 4), "shelf")]
    shelves = {"a": "xxxy", "b": "xxxy", "c": "xxxy", "d": "xxxy", "e": "xxxy", "f": "xxxyyy"}
    nodes = [
        m.node(f"{rack}{index}", labels={c.RACK: rack, "shelf": shelf})
        for rack, each in shelves.items()
        for index, shelf in enumerate(each)
    ]
    rig = Rig(*nodes, *asking(REQUIRED, topologySpreadConstraints=spread))
    assert racks_used(placed(rig)) == {"f": 4}


@pytest.mark.parametrize(
    "rule", [REQUIRED, PREFERRED, {}], ids=["required", "preferred", "neither"]
)
@pytest.mark.parametrize("seed", range(3))
def test_a_gang_preempts_within_one_rack(rule, seed):
    nodes = racks(a=4, b=4, c=4, d=4)
    rig = Rig(*nodes, *(running := everywhere(nodes)), *asking(rule, priority=9), seed=seed)
    evicted = victims(rig)
    [rack] = racks_used(nominated(rig))
    assert evicted == {f"on-{rack}{index}" for index in range(4)}
    for pod in (pod for pod in running if pod["metadata"]["name"] in evicted):
        rig.delete(pod)
        assert not victims(rig, after=11)
    assert racks_used({p.name: p.node_name for p in rig.engine.cluster.pods if p.spec.group}) == {
        rack: 4
    }


def test_it_preempts_where_the_victims_are_least_important_and_fewest():
    running = [
        *filling("a0", priority=5),
        *filling("b0", "b1", "b2"),
        *filling("c0", "c1"),
        *filling("d0", "d1", "d2", "d3"),
    ]
    rig = Rig(*racks(a=4, b=4, c=4, d=4), *running, *asking(REQUIRED, priority=9))
    assert victims(rig) == {"on-c0", "on-c1"}


def test_it_preempts_in_the_domain_where_no_budget_is_violated():
    guarded = filling("a0", "b0", "c0", "d0", "e0", labels={"app": "db"})
    running = [*guarded, *filling("f0", "f1", "f2", priority=3), m.budget("db", {"app": "db"}, 0)]
    rig = Rig(*racks(a=4, b=4, c=4, d=4, e=4, f=4), *running, *asking(REQUIRED, priority=9))
    assert victims(rig) == {"on-f0", "on-f1", "on-f2"}


def test_nobody_is_evicted_where_no_domain_would_hold_it():
    nodes = racks(a=3, b=3)
    assert not victims(Rig(*nodes, *everywhere(nodes), *asking(REQUIRED, priority=9)))


@pytest.mark.parametrize(
    ("rule", "priority", "evicted"),
    [(PREFERRED, 0, 4), (PREFERRED, 5, 1), ({}, 0, 1)],
    ids=["more victims", "no higher priority", "not unless it asks"],
)
def test_what_a_preferred_domain_is_worth(rule, priority, evicted):
    running = [*filling("a0", "a1", "a2", "a3", priority=priority), *filling("b0")]
    rig = Rig(*racks(a=4, b=2, c=2), *running, *asking(rule, priority=9))
    assert len(victims(rig)) == evicted


def test_lone_members_preempt_in_the_domain_of_their_nominated_peers():
    nodes, head = racks(a=2, b=2, c=2, d=2), role("head", 1, 1, {}, cpu="0", node="a0")
    rig = Rig(*nodes, *everywhere(nodes), *head, *role("worker", 2, 1, priority=9))
    assert len(victims(rig)) == 2
    assert len(racks_used(nominated(rig))) == 1


@pytest.mark.parametrize("rule", [REQUIRED, PREFERRED], ids=["required", "preferred"])
def test_it_reserves_the_domain_that_is_nearest_to_holding_it(rule):
    running = [*filling("a0", "a1", "a2", "a3", "b0", "b1"), *filling("c0", "c1", "c2")]
    rig = Rig(*racks(a=4, b=4, c=4), *running, *asking(rule))
    rig.step()
    assert holder(rig, after=301) == "g"
    assert racks_used(nominated(rig)) == {"b": 4}
    rig.delete(running[4])
    rig.update(m.pod("small", cpu="1", nodeSelector={c.RACK: "b"}))
    assert "small" not in placed(rig, after=11)


def test_it_reserves_no_domain_whose_pods_never_end():
    servers = m.pod("server", node="b0", cpu="4")
    rig = Rig(*racks(a=4, b=4), *filling("a0", "a1", "a2"), servers, *asking(REQUIRED))
    rig.step()
    assert holder(rig, after=301) == "g"
    assert racks_used(nominated(rig)) == {"a": 4}


def test_any_gang_reserves_one_rack_where_that_costs_nothing():
    nodes = racks(a=4, b=4, c=4)[::2] + racks(a=4, b=4, c=4)[1::2]
    rig = Rig(*nodes, *everywhere(nodes), *asking({}))
    rig.step()
    assert holder(rig, after=301) == "g"
    assert len(racks_used(nominated(rig))) == 1


def test_a_budget_that_runs_out_midway_is_not_violated_while_other_victims_are_left():
    nodes = racks(a=8)
    running = [
        *filling("a0", "a1", "a2", "a3", labels={"app": "db"}),
        *filling("a4", "a5", "a6", "a7", priority=1),
    ]
    rig = Rig(*nodes, *running, m.budget("db", {"app": "db"}, 2), *asking({}, priority=9))
    assert sum(name < "on-a4" for name in victims(rig)) == 2


@pytest.mark.parametrize("config", [None, STRICT])
def test_the_one_domain_under_no_budget_is_found_among_many(config):
    nodes = racks(**dict.fromkeys("abcdefghijklmnopqr", 8))
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    guarded = everywhere(nodes[:-8], labels={"app": "web"}, status=ready)
    others = *guarded, *everywhere(nodes[-8:]), m.budget("web", {"app": "web"}, 1)
    rig = Rig(*nodes, *others, *asking(REQUIRED, count=8, priority=9), config=config)
    assert victims(rig) == {f"on-r{index}" for index in range(8)}


def test_members_of_two_sizes_preempt_where_only_one_order_fits():
    nodes = *racks(b=1), m.node("b1", cpu="6", labels={c.RACK: "b"})
    marks = {"labels": m.member_of("g", 4), "priority": 9}
    members = [c.annotated(m.pod(f"g{i}", cpu=n, **marks), REQUIRED) for i, n in enumerate("2323")]
    assert victims(Rig(*nodes, *filling("b1", cpu="1"), *members)) == {"on-b1"}


def test_a_victim_is_spared_if_anothers_room_holds_two_members():
    running = *filling("a0", cpu="1"), *filling("a1", cpu="3", priority=1)
    nodes = *racks(a=2), m.node("a0", cpu="2", labels={c.RACK: "a"})
    assert victims(Rig(*nodes, *running, *gang("g", 2, 2, cpu="2", priority=9))) == {"on-a1"}


def driver_of(gpus):
    """A gang whose first member needs no GPU, though the others will."""
    terms = {
        "minResources": {"cpu": "3", m.GPU: gpus},
        "networkTopology": {"highestTierAllowed": 1},
    }
    return c.volcano_group("g", 1, **terms), c.in_volcano_group(m.pod("driver", cpu="1"), "g")


def with_gpus(*names):
    return [m.node(name, gpu=8, labels={c.RACK: rack_of(name)}) for name in names]


def test_a_first_member_goes_where_its_gangs_min_resources_are():
    rig = Rig(*racks(a=9), *with_gpus("b0", "c0", "c1"), *driver_of("16"))
    assert racks_used(placed(rig)) == {"c": 1}


def test_a_ray_cluster_starts_only_in_a_domain_that_has_room_for_its_submitter_too():
    _, *cluster = in_volcano(2)
    terms = {"minResources": {"cpu": "8500m"}, "networkTopology": {"highestTierAllowed": 1}}
    rig = Rig(*racks(a=2, b=2), c.volcano_group("g", 2, **terms), *cluster)
    assert not placed(rig)
    rig.update(*racks(b=3))
    assert racks_used(placed(rig, after=11)) == {"b": 2}
    rig.update(c.in_volcano_group(m.pod("submitter", cpu="500m"), "g"))
    assert racks_used(placed(rig)) == {"b": 1}


def test_a_head_whose_workers_are_unknown_goes_where_the_accelerators_are():
    group = c.volcano_group("g", 1, networkTopology={"highestTierAllowed": 1})
    rig = Rig(*racks(a=9), *with_gpus("b0", "c0", "c1"), group, driver_of("0")[1])
    assert racks_used(placed(rig)) == {"c": 1}


def test_a_first_member_waits_until_one_domain_has_its_gangs_min_resources():
    rig = Rig(*racks(a=9), *with_gpus("b0", "c0"), *driver_of("16"))
    assert rig.step() == [
        ("driver", "gang g: the best rack has less nvidia.com/gpu free than its minResources.")
    ]
    rig.update(*with_gpus("c1"))
    assert racks_used(placed(rig, after=11)) == {"c": 1}


def test_a_first_member_takes_no_other_domain_where_it_does_not_fit_in_that_one():
    tainted = [m.node(n, gpu=8, labels={c.RACK: "c"}, taints=[m.taint("x")]) for n in ("c0", "c1")]
    assert not placed(Rig(*racks(a=9), *tainted, *driver_of("16")))


def test_a_replacement_waits_while_its_peers_node_has_no_domain():
    first, second = asking(REQUIRED, count=2)
    first["spec"]["nodeName"] = "a0"
    rig = Rig(*racks(a=2, b=2), m.node("a0"), first, second)
    [(_, message)] = rig.step()
    assert f"couldn't join members whose own nodes have no {c.RACK}" in message
    rig.update(*racks(a=1))
    assert placed(rig, after=11) == {"g-1": "a1"}


def test_pods_with_no_controller_each_need_a_node_in_some_domain():
    pods = [c.annotated(pod, REQUIRED) for pod in plain(3)]
    assert racks_used(placed(Rig(m.node("n0"), *racks(a=1, b=1), *pods))) == {"a": 1, "b": 1}


def test_a_gang_waits_whose_profiles_differ_on_its_tier():
    zones = [{"name": "GangScheduling", "args": {"topologyKeys": [m.ZONE]}}]
    profiles = [{"schedulerName": "berth"}, {"schedulerName": "other", "pluginConfig": zones}]
    objects = in_volcano(4, highestTierAllowed=1)
    objects[-1]["spec"]["schedulerName"] = "other"
    rig = Rig(*racks(a=3, b=3), *objects, config={"profiles": profiles})
    messages = {message for _, message in rig.step()}
    assert messages == {f"gang g: its members' profiles differ on the tier 1: {c.RACK}, {m.ZONE}."}


def test_a_domain_with_enough_local_volumes_is_found_among_many():
    nodes = racks(**dict.fromkeys("abcdefghijklmnop", 64))
    names = [node["metadata"]["name"] for node in nodes]
    disks = [v.volume(f"pv-{n}", node=n) for n in names if n[1:] != "0" or n == "p0"]
    claims = [v.claim(f"g{index}") for index in range(64)]
    pods = [v.pod(f"g{i}", f"g{i}", cpu="1", labels=m.member_of("g", 64)) for i in range(64)]
    rig = Rig(*nodes, v.storage_class(), *disks, *claims, *(c.annotated(p, REQUIRED) for p in pods))
    rig.engine.step(math.inf)
    assert Counter(rack_of(pod.node_name) for pod in rig.engine.cluster.pods) == {"p": 64}


def test_a_tasks_minimum_is_filled_up_within_one_domain():
    tasks = enumerate(["ps", "gpu", "gpu", "cpu", "cpu"])
    members = [
        c.in_volcano_group(m.pod(f"g{i}", cpu="1", gpu=8 if task == "gpu" else None), "g", task)
        for i, task in tasks
    ]
    terms = {"minTaskMember": {"ps": 1}, "networkTopology": {"highestTierAllowed": 1}}
    small = [m.node(f"{rack}0", gpu=8, cpu="1", labels={c.RACK: rack}) for rack in "bc"]
    rig = Rig(*racks(a=4), *small, c.volcano_group("g", 3, **terms), *members)
    assert racks_used(placed(rig)) == {"a": 3}
