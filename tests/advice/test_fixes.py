"""Which fix comes first, and which are never offered."""

import pytest

from scheduler.explain.fixes.search import find_fixes
from testkit import manifests as m
from testkit import planted
from testkit import volumes as v
from testkit.generate.changes import merged
from testkit.subjects import stored_subject, subject_of, view_of

GPU_TAINT = m.taint("dedicated", "gpu")
GPU_TOLERATION = m.toleration("dedicated", "gpu", "NoSchedule")
GPU_NODE = m.node("gpu", gpu=2, labels={"pool": "gpu"}, taints=[GPU_TAINT])
PLAIN = [m.node(name, zone=f"zone-{name}", labels={"pool": "general"}) for name in "ab"]
FULL = [m.pod(f"big-{name}", node=name, cpu="4") for name in "ab"]
TO_GPU = {"affinity": m.node_affinity(m.expression("pool", "In", "gpu"))}
WEB = {"app": "web"}
UNCORDON = (
    "kubectl patch node/c --type=merge -p "
    """'{"metadata":{"resourceVersion":"7"},"spec":{"unschedulable":false}}'"""
)


def fixes(pod, *cluster, **options):
    view = view_of(*cluster)
    return find_fixes(subject_of(pod, view), view, **options)


def first_spec(pod, *cluster):
    first = fixes(pod, *cluster)[0]
    assert not first.compromise
    return planted.patched(pod, first)["spec"]


def compromise_spec(pod, *cluster):
    """The pod after the first fix that changes it, which has to be a later one, and marked."""
    first, *later = fixes(pod, *cluster)
    assert (first.compromise, first.snippet) == (False, None)
    fix = next(fix for fix in later if fix.pod_json_patch)
    assert fix.compromise
    return planted.patched(pod, fix)["spec"]


def container_limits(**amounts):
    return {
        "apiVersion": "v1",
        "kind": "LimitRange",
        "metadata": {"name": "limits", "namespace": "default"},
        "spec": {"limits": [{"type": "Container", **amounts}]},
    }


def offered_tolerations(found):
    return [
        t for fix in found for t in (fix.pod_patch or {}).get("spec", {}).get("tolerations", ())
    ]


def test_a_pod_that_fits_needs_no_fix():
    assert fixes(m.pod("p"), *PLAIN) == []


@pytest.mark.parametrize(
    "written",
    [
        [],
        [m.toleration("dedicated", "ml", "NoSchedule")],
        [m.toleration("dedicatd", "gpu", "NoSchedule")],
        [m.toleration("reserved", "gpu", "NoSchedule")],
        [m.toleration("dedicated", "gpu", "NoExecute", seconds=60)],
    ],
    ids=["none", "value", "key", "another key", "effect"],
)
def test_a_pod_that_selects_a_pool_gets_exactly_its_toleration(written):
    spec = first_spec(m.pod("p", tolerations=written, **TO_GPU), GPU_NODE, *PLAIN)
    assert spec["tolerations"] == [GPU_TOLERATION]
    assert spec["affinity"] == TO_GPU["affinity"]


def test_a_pod_that_needs_a_gpu_gets_the_toleration_without_a_selector():
    assert first_spec(m.pod("p", gpu=1), GPU_NODE, *PLAIN)["tolerations"] == [GPU_TOLERATION]


def test_a_toleration_that_serves_another_pool_stays():
    other = m.node("batch", taints=[m.taint("dedicated", "batch")])
    batch = m.toleration("dedicated", "batch", "NoSchedule")
    spec = first_spec(m.pod("p", tolerations=[batch], **TO_GPU), GPU_NODE, other)
    assert spec["tolerations"] == [batch, GPU_TOLERATION]


def test_two_mistakes_are_mended_together():
    spec = first_spec(m.pod("p", nodeSelector={"pool": "gup"}), GPU_NODE, *PLAIN)
    assert (spec["nodeSelector"], spec["tolerations"]) == ({"pool": "gpu"}, [GPU_TOLERATION])


@pytest.mark.parametrize(
    "spec",
    [
        {},
        {"nodeSelector": {"kubernetes.io/os": "linux"}},
        {"nodeSelector": {m.ZONE: "zone-c"}},
        {"nodeSelector": {"pool": "team-a"}},
        {"tolerations": [m.toleration("dedicated", "team-a", "NoSchedule")]},
        {"cpu": "32"},
    ],
    ids=["plain", "any linux", "its zone", "a sibling's label", "a sibling's taint", "large"],
)
def test_nobody_is_let_into_another_teams_pool(spec):
    labels = {"pool": "team-b", "kubernetes.io/os": "linux"}
    taints = [m.taint("dedicated", "team-b")]
    theirs = m.node("theirs", cpu="64", zone="zone-c", labels=labels, taints=taints)
    found = fixes(m.pod("p", **{"cpu": "1"} | spec), theirs, *PLAIN, *FULL)
    assert found
    assert not [t for t in offered_tolerations(found) if t.get("value") == "team-b"]


def test_a_gpu_pod_that_has_a_pool_is_not_sent_to_another():
    theirs = m.node("theirs", gpu=8, taints=[m.taint("team", "research")])
    pod = m.pod("p", gpu=1, tolerations=[GPU_TOLERATION])
    found = fixes(pod, GPU_NODE, theirs, m.pod("busy", node="gpu", gpu=2))
    assert [fix.summary for fix in found] == ["Add a node like gpu. The pod then fits."]


@pytest.mark.parametrize(
    ("key", "advice"),
    [
        ("node-role.kubernetes.io/control-plane", "The pod tolerates no node that it selects. Add"),
        ("node.kubernetes.io/not-ready", "Bring the node only back"),
    ],
)
def test_a_system_taint_is_never_tolerated_even_on_the_selected_node(key, advice):
    only = m.node("only", labels={"pool": "x"}, taints=[m.taint(key)])
    found = fixes(m.pod("p", nodeSelector={"pool": "x"}), only)
    assert found[0].summary.startswith(advice)
    assert offered_tolerations(found) == []


def test_a_cordoned_node_is_uncordoned_before_the_selector_goes():
    cordoned = m.listed(m.node("c", labels={"disk": "ssd"}, unschedulable=True))
    first, *_, last = fixes(m.pod("p", nodeSelector={"disk": "ssd"}), cordoned, *PLAIN)
    assert (first.command, first.pod_patch) == (UNCORDON, None)
    assert (last.pod_patch, last.compromise) == ({"spec": {"nodeSelector": None}}, True)


def test_no_command_gives_a_node_a_label_that_nothing_shows_to_be_true():
    found = fixes(m.pod("p", nodeSelector={"compliance": "pci"}), *map(m.listed, PLAIN))
    assert found[0].summary.startswith("No node has compliance=pci. Add a node with")
    assert [fix.command for fix in found] == [None, None]


@pytest.mark.parametrize(("had", "proves"), [({"disk": "ssd"}, True), (None, False)])
def test_a_label_goes_back_on_the_node_where_a_replica_with_that_rule_runs(had, proves):
    owner = m.replica_set("web", 2, nodeSelector={"disk": "ssd"})
    running = m.pod("web-1", node="b", metadata=m.owned_by(owner), nodeSelector=had)
    waiting = m.pod("web-2", metadata=m.owned_by(owner), nodeSelector={"disk": "ssd"})
    view = view_of(*map(m.listed, PLAIN), owner, running, waiting)
    first = find_fixes(stored_subject("web-2", view), view, kubectl=("kubectl", "-s", "x"))[0]
    patch = '{"metadata":{"resourceVersion":"7","labels":{"disk":"ssd"}}}'
    command = f"kubectl -s x patch node/b --type=merge -p '{patch}'"
    assert first.command == (command if proves else None)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ({"nodeSelector": {"pol": "general"}}, {"nodeSelector": {"pool": "general"}}),
        ({"nodeSelector": {"zone": "zone-a"}}, {"nodeSelector": {m.ZONE: "zone-a"}}),
        ({"nodeSelector": {"nodepool": "general"}}, {"nodeSelector": {"pool": "general"}}),
        ({"cpu": "500"}, {"cpu": "500m"}),
        ({"cpu": "100", "memory": "128Mi"}, {"cpu": "100m", "memory": "128Mi"}),
        ({"cpu": "250m", "memory": "512Gi"}, {"cpu": "250m", "memory": "512Mi"}),
        ({"scheduler": "brth"}, {}),
        ({"scheduler": "brth", "cpu": "500"}, {"cpu": "500m"}),
        (
            {"affinity": m.node_affinity(*(m.expression(m.ZONE, "In", f"zone-{z}") for z in "ab"))},
            {"affinity": m.node_affinity(m.expression(m.ZONE, "In", "zone-a", "zone-b"))},
        ),
        (
            {"topologySpreadConstraints": [m.spread(WEB, "zone")]},
            {"topologySpreadConstraints": [m.spread(WEB)]},
        ),
    ],
)
def test_the_first_fix_gives_the_pod_that_was_meant(written, meant):
    assert first_spec(m.pod("p", **written), *PLAIN) == m.pod("p", **meant)["spec"]


H100 = m.node(
    "h", gpu=4, labels={"gpu": "h100", "kubernetes.io/arch": "amd64"}, cpu=8, memory="64Gi"
)


@pytest.mark.parametrize(
    ("spec", "first", "later"),
    [
        (
            {"nodeSelector": {"kubernetes.io/arch": "arm64"}},
            "No node has kubernetes.io/arch=arm64; nodes have amd64.",
            {"nodeSelector": {"kubernetes.io/arch": "amd64"}},
        ),
        (
            {"nodeSelector": {"gpu": "a100"}, "gpu": 1},
            "No node has gpu=a100; nodes have h100.",
            {"nodeSelector": {"gpu": "h100"}, "gpu": 1},
        ),
        ({"nodeSelector": {"compliance": "pci"}}, "No node has compliance=pci.", {}),
        *(
            (
                {"cpu": cpu, "memory": "128Gi"},
                "No node has 128Gi memory; the most is 64Gi.",
                {"cpu": cpu, "memory": "64Gi"},
            )
            for cpu in ("8", "2", "500m", None)
        ),
        (
            {"cpu": "200", "memory": "60Gi"},
            "No node has 200 cpu; the most is 8.",
            {"cpu": "8", "memory": "60Gi"},
        ),
        (
            {"nodeSelector": {"rack": "h100"}},
            "No node has rack=h100.",
            {"nodeSelector": {"gpu": "h100"}},
        ),
        (
            {"memory": "128Gi", "initContainers": [m.sidecar(cpu="100m")]},
            "No node has 128Gi memory",
            {"memory": "64Gi", "initContainers": [m.sidecar(cpu="100m")]},
        ),
        ({"gpu": 8}, "No node has 8 nvidia.com/gpu; the most is 4.", {"gpu": 4}),
        ({"node": "gone"}, "No node is named gone.", {}),
        (
            {"schedulingGates": [{"name": "example.com/queue"}]},
            "Wait until the scheduling gate example.com/queue is lifted.",
            {},
        ),
        (
            {"topologySpreadConstraints": [m.spread(WEB, "rack")]},
            "No node has the label rack.",
            {
                "topologySpreadConstraints": [
                    m.spread(WEB, "rack") | {"whenUnsatisfiable": "ScheduleAnyway"}
                ]
            },
        ),
    ],
)
def test_what_no_node_has_is_said_first_and_given_up_only_as_a_compromise(spec, first, later):
    pod = m.pod("p", **spec)
    assert fixes(pod, H100)[0].summary.startswith(first)
    assert compromise_spec(pod, H100) == m.pod("p", **later)["spec"]


@pytest.mark.parametrize(
    ("requests", "limits"),
    [
        ({"cpu": "100m", "memory": "128Gi"}, {"cpu": "32"}),
        ({"cpu": "100m", "memory": "128Gi"}, {"memory": "256Gi"}),
        ({"cpu": "100"}, {"cpu": "128"}),
    ],
)
def test_a_limit_shows_that_a_large_request_was_meant(requests, limits):
    main = m.container(resources={"requests": requests, "limits": limits})
    assert fixes(m.pod("p", containers=[main]), H100)[0].summary.startswith("No node has")


@pytest.mark.parametrize(("had", "first"), [("12Gi", "No node has"), ("64Mi", "Correct the")])
def test_a_running_replica_shows_whether_a_large_request_was_meant(had, first):
    owner = m.replica_set("web", 2, cpu="100m", memory="128Gi")
    running = m.pod("web-1", node="h", metadata=m.owned_by(owner), memory=had)
    waiting = m.pod("web-2", metadata=m.owned_by(owner), cpu="100m", memory="128Gi")
    view = view_of(H100, owner, running, waiting)
    assert find_fixes(stored_subject("web-2", view), view)[0].summary.startswith(first)


def test_unames_word_for_an_architecture_is_corrected():
    spec = first_spec(m.pod("p", nodeSelector={"kubernetes.io/arch": "x86_64"}), H100)
    assert spec["nodeSelector"] == {"kubernetes.io/arch": "amd64"}


def test_a_toleration_for_one_gpu_model_is_changed_to_another_only_as_a_compromise():
    node = m.node("h", gpu=4, taints=[m.taint("model", "h100")])
    pod = m.pod("p", gpu=1, tolerations=[m.toleration("model", "a100", "NoSchedule")])
    assert compromise_spec(pod, node, *PLAIN)["tolerations"][0]["value"] == "h100"


def test_a_slip_beside_a_gate_is_corrected_and_the_gate_stays():
    pod = m.pod("p", nodeSelector={"pool": "genral"}, schedulingGates=[{"name": "queue"}])
    first = fixes(pod, *PLAIN)[0]
    assert first.snippet == "# In spec, replace:\nnodeSelector:\n  pool: general\n"
    assert (first.compromise, first.pod_json_patch) == (False, None)


def test_a_misspelt_resource_is_renamed_in_requests_and_limits():
    pod = m.pod("p", requests={"nvidia.com/gpus": 1}, tolerations=[GPU_TOLERATION])
    assert first_spec(pod, GPU_NODE)["containers"] == [m.container(gpu=1)]


def test_a_request_is_lowered_by_what_the_sidecar_takes():
    pod = m.pod("p", cpu="4", initContainers=[m.sidecar(cpu="250m")])
    spec = compromise_spec(pod, m.node("a", cpu="8"), m.pod("other", node="a", cpu="3900m"))
    assert spec["containers"] == [m.container(cpu="3850m")]
    assert spec["initContainers"] == pod["spec"]["initContainers"]


def test_a_full_cluster_needs_a_node_and_not_a_starved_pod():
    nearly = [m.pod(f"big-{name}", node=name, cpu="3800m") for name in "ab"]
    assert fixes(m.pod("p", cpu="2"), *PLAIN, *nearly)[0].summary.startswith("Add a node like a.")


def test_a_resource_that_no_node_offers_points_at_the_device_plugin():
    [fix] = fixes(m.pod("p", gpu=1), *PLAIN)
    assert "No node has nvidia.com/gpu; if one has the hardware, its device plugin" in fix.summary


def test_a_tainted_node_that_pins_the_spread_is_honoured():
    rule = m.spread(WEB, m.HOSTNAME)
    running = [m.pod(f"web-{name}", node=name, labels=WEB) for name in "ab"]
    pod = m.pod("p", labels=WEB, topologySpreadConstraints=[rule])
    spec = first_spec(pod, GPU_NODE, *PLAIN, *running)
    assert spec["topologySpreadConstraints"] == [rule | {"nodeTaintsPolicy": "Honor"}]
    assert "tolerations" not in spec


def test_affinity_finds_its_pods_in_their_namespace():
    cache = m.pod("cache", namespace="data", node="a", labels={"app": "cache"})
    spec = first_spec(m.pod("p", affinity=m.pod_affinity({"app": "cache"})), *PLAIN, cache)
    assert spec["affinity"] == m.pod_affinity({"app": "cache"}, namespaces=["data"])


def test_no_patch_is_promised_where_running_pods_would_still_repel_the_pod():
    apart = {"labels": WEB, "affinity": m.pod_anti_affinity(WEB, m.ZONE)}
    running = [m.pod(f"web-{name}", node=name, **apart) for name in "ab"]
    [fix] = fixes(m.pod("p", **apart), *PLAIN, *running)
    assert fix.summary.startswith(f"Add a node like a with a new {m.ZONE}")


def test_claims_are_corrected_or_asked_for():
    storage = (*PLAIN, *v.bound_pair("data"))
    assert (
        first_spec(v.pod("p", "dtaa"), *storage)["volumes"] == v.pod("p", "data")["spec"]["volumes"]
    )
    [fix] = fixes(v.pod("p", "logs"), *storage)
    assert (fix.summary.split(" in ")[0], fix.pod_patch) == (
        "Create the PersistentVolumeClaim logs",
        None,
    )


def test_a_fix_that_a_limit_range_forbids_is_not_offered():
    limit_range = container_limits(min={"cpu": "5"})
    found = fixes(m.pod("p", cpu="6"), *PLAIN, limit_range)
    assert [fix.summary for fix in found] == [
        "No node has 6 cpu; the most is 4. Add a node with 6 cpu. The pod then fits."
    ]


def test_a_scheduler_that_is_down_is_the_only_cure_for_a_pod_that_fits():
    [fix] = fixes(m.pod("p"), *PLAIN, schedulers={"berth": False})
    assert fix.summary == "Start the scheduler berth."


@pytest.mark.parametrize(
    "written",
    [m.toleration("dedicated", None, "NoExecute"), m.toleration("dedicated", "cpu", "NoSchedule")],
    ids=["any value", "another word"],
)
def test_a_toleration_that_names_no_pool_is_not_bent_towards_one(written):
    found = fixes(m.pod("p", cpu="1", tolerations=[written]), GPU_NODE, *PLAIN, *FULL)
    assert [fix.summary for fix in found] == ["Add a node like a. The pod then fits."]


def test_a_corrected_toleration_opens_no_other_pool():
    other = m.node("batch", taints=[m.taint("dedicated", "batch")])
    pod = m.pod("p", tolerations=[m.toleration("dedicated", None, "NoExecute")], **TO_GPU)
    assert first_spec(pod, GPU_NODE, other)["tolerations"] == [GPU_TOLERATION]


def test_no_node_is_labelled_or_added_to_suit_a_slip():
    found = fixes(m.pod("p", cpu="1", nodeSelector={"pol": "general"}), *PLAIN, *FULL)
    assert all(fix.summary.startswith("Correct nodeSelector pol=") for fix in found)
    assert "add a node like a" in found[0].summary


def test_a_correction_that_needs_a_node_comes_before_giving_the_rule_up():
    fast, full = m.node("fast", labels={"disk": "nvme"}), m.pod("big", node="fast", cpu="4")
    found = fixes(m.pod("p", cpu="1", nodeSelector={"disk": "nvmee"}), fast, full, *PLAIN)
    assert "disk=nvme, and add a node like fast" in found[0].summary


def test_a_windows_pod_is_not_sent_to_linux():
    linux = m.node("a", labels={"kubernetes.io/os": "linux"})
    [fix] = fixes(m.pod("p", nodeSelector={"kubernetes.io/os": "windows"}), linux)
    assert fix.summary.startswith("No node has kubernetes.io/os=windows; nodes have linux. Add")


def test_a_request_that_a_limit_range_gave_is_overridden():
    limit_range = container_limits(defaultRequest={"cpu": "6"})
    assert compromise_spec(m.pod("p"), *PLAIN, limit_range)["containers"] == [m.container(cpu="4")]


def test_a_stored_pod_that_would_be_refused_today_still_gets_the_clusters_cure():
    cordoned = m.listed(m.node("c", unschedulable=True))
    view = view_of(cordoned, container_limits(max={"cpu": "1"}), m.pod("p", cpu="2"))
    assert find_fixes(stored_subject("p", view), view)[0].command == UNCORDON


def test_a_node_name_is_corrected():
    assert first_spec(m.pod("p", node="wroker"), m.node("worker"))["nodeName"] == "worker"


def test_affinity_to_pods_that_run_nowhere_asks_for_them_first():
    found = fixes(m.pod("p", affinity=m.pod_affinity({"app": "cache"})), *PLAIN)
    assert "Start the pods with app=cache first" in found[0].summary


def test_yaml_says_where_each_field_goes():
    selecting = {"cpu": "500", "nodeSelector": {"disk": "tape"}}
    assert fixes(m.deployment("web", **selecting), *PLAIN)[1].snippet == (
        "# In spec.template.spec, remove nodeSelector.\n"
        "# In spec.template.spec.containers[name=main], replace:\n"
        "resources:\n  requests:\n    cpu: 500m\n"
    )


def test_a_job_that_has_begun_is_not_deleted_by_a_command():
    job = m.job("j", 2, nodeSelector={"pool": "genral"})
    own = {"metadata": m.owned_by(job), "nodeSelector": {"pool": "genral"}}
    view = view_of(*PLAIN, job, m.pod("j-1", node="a", **own), m.pod("j-2", **own))
    fix = find_fixes(stored_subject("j-2", view), view)[0]
    assert (fix.command, "pool: general" in fix.snippet) == (None, True)


@pytest.mark.parametrize("value", ["y", "1e3", "09"])
def test_yaml_quotes_what_kubectl_would_not_read_as_a_string(value):
    node = m.node("a", labels={"fast": value})
    assert f"fast: '{value}'" in fixes(m.pod("p", nodeSelector={"fats": value}), node)[0].snippet


def test_a_claim_that_cannot_be_used_says_what_would_free_it():
    volume, claim = sorted(v.bound_pair("data"), key=lambda each: each["kind"])
    assert "its volume does not exist" in fixes(v.pod("p", "data"), *PLAIN, claim)[0].summary

    terms = [{"matchExpressions": [m.expression(m.HOSTNAME, "In", "gone")]}]
    local = merged(volume, {"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}})
    assert "can mount the volume" in fixes(v.pod("p", "data"), *PLAIN, claim, local)[0].summary

    alone = [merged(x, {"spec": {"accessModes": ["ReadWriteOncePod"]}}) for x in (volume, claim)]
    _, fix = fixes(v.pod("p", "data"), *PLAIN, *alone, v.pod("old", "data", node="a"))
    assert (fix.summary.split(",")[0], fix.command, fix.compromise) == (
        "Stop the pod old",
        None,
        True,
    )


def test_affinity_for_a_node_that_is_gone_is_given_up():
    terms = [{"matchFields": [m.expression("metadata.name", "In", "gone")]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    assert "affinity" not in compromise_spec(
        m.pod("p", affinity={"nodeAffinity": required}), *PLAIN
    )


def test_a_search_leaves_the_cluster_as_it_was():
    view = view_of(*PLAIN, *FULL)
    subject = subject_of(m.pod("p", cpu="1", nodeSelector={"disk": "ssd"}), view)
    before = dict(view.cluster.nodes.by_row), view.filter(subject.pod).failure_message()
    assert find_fixes(subject, view)
    assert (view.cluster.nodes.by_row, view.filter(subject.pod).failure_message()) == before


def test_planted_mistakes_are_undone_and_kube_scheduler_binds_every_patch():
    report = planted.examine(100, seed=0)
    assert (report.unbound, report.compromised) == ([], [])
    assert len(report.misses) <= 0.1 * report.knowable, report.misses
