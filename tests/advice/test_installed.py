"""Which configuration is used, and which schedulers are thought to run."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from scheduler.cli.sources import open_cluster
from scheduler.model.errors import UserError
from scheduler.plugins.node_resources_fit import NodeResourcesFit
from scheduler.snapshot import export
from testkit import manifests as m
from testkit.engine import HEADER

THEN = datetime(2020, 1, 1, tzinfo=UTC)
SCHEDULED = {"conditions": [{"type": "PodScheduled", "status": "True"}]}


def lease(name, holder="host_1", age=0, namespace="kube-system", transitions=0, **metadata):
    renewed = (THEN - timedelta(seconds=age)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    return {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": name, "namespace": namespace, **metadata},
        "spec": {
            "holderIdentity": holder,
            "leaseDurationSeconds": 15,
            "leaseTransitions": transitions,
            "renewTime": renewed,
        },
    }


CLOCK = lease("apiserver-x", labels={"apiserver.kubernetes.io/identity": "kube-apiserver"})


def config(name="berth", strategy="LeastAllocated"):
    fit = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": strategy}}}
    return HEADER | {"profiles": [{"schedulerName": name, "pluginConfig": [fit]}]}


def replica(name, configuration, *flags, ready=True, release="berth", namespace="kube-system"):
    pod = m.pod(
        name,
        namespace=namespace,
        node="a",
        scheduler="default-scheduler",
        labels={"app.kubernetes.io/instance": release},
        metadata={
            "annotations": {"berth/config": json.dumps(configuration)},
            "uid": name,
            "creationTimestamp": "2020-01-01T00:00:00Z",
        },
        status={"conditions": [{"type": "Ready", "status": str(ready)}]},
    )
    pod["spec"]["containers"][0]["args"] = ["run", "--listen=:10260", *flags]
    return pod


@pytest.fixture(params=["as dumped", "in a snapshot"])
def opened(request, tmp_path):
    """Opens a cluster of these objects. Pruning them first must change nothing."""

    def open_(*manifests, config=None):
        path = tmp_path / "cluster.json"
        items = [m.node("a"), *manifests]
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        if request.param == "in a snapshot":
            snapshot = open_cluster([path], None, None, None).snapshot
            path.write_text("\n".join(export.as_json(export.items_of(snapshot))))
        return open_cluster([path], None, None, config)

    return open_


def strategy(source, name="berth"):
    return NodeResourcesFit.args_in(source.policy.profile_for(name)).scoring_strategy.type


def test_without_berth_the_defaults_are_used(opened):
    source = opened()
    assert source.policy.origin.startswith("defaults")
    assert (strategy(source), source.schedulers) == ("LeastAllocated", None)


def test_the_leader_speaks_for_a_release_in_mid_rollout(opened):
    source = opened(
        replica("new", config()),
        replica("old", config(strategy="MostAllocated")),
        lease("berth", "old_1f"),
    )
    assert strategy(source) == "MostAllocated"
    assert source.policy.origin == "Pod kube-system/old for berth; defaults for other schedulers"


def test_a_stuck_rollout_leaves_the_ready_pods_configuration(opened):
    source = opened(
        replica("new", config(strategy="Typo"), ready=False),
        replica("old", config(strategy="MostAllocated")),
    )
    assert (strategy(source), source.warnings) == ("MostAllocated", ())


@pytest.mark.parametrize("broken", [config(strategy="Typo"), "text", [], {"kind": "Pod"}])
def test_a_configuration_that_cannot_be_used_is_a_warning(opened, broken):
    source = opened(replica("only", broken))
    [warning] = source.warnings
    assert warning.startswith("ignoring the configuration of Pod kube-system/only: ")
    assert source.policy.origin.startswith("defaults")


def test_each_release_gives_the_profiles_of_its_own_names(opened):
    source = opened(
        replica("one", config()),
        replica("two", config("packer", "MostAllocated"), release="packer"),
    )
    assert (strategy(source), strategy(source, "packer")) == ("LeastAllocated", "MostAllocated")
    assert source.policy.origin.startswith(
        "Pod kube-system/one for berth; Pod kube-system/two for packer"
    )


def test_a_tenants_pod_does_not_outrank_the_one_in_kube_system(opened):
    source = opened(
        replica("copy", config(strategy="MostAllocated"), namespace="default"),
        replica("real", config()),
    )
    assert "copy" not in source.policy.origin
    assert strategy(source) == "LeastAllocated"


@pytest.mark.parametrize(
    ("name", "flags", "judged"),
    [
        ("default-scheduler", ["--take-over-default-scheduler"], {"default-scheduler"}),
        ("default-scheduler", ["--dry-run"], set()),
        ("default-scheduler", [], set()),
        ("berth", ["--dry-run"], {"berth"}),
        ("berth", ["--scheduler-name", "a", "--scheduler-name=b"], {"a", "b"}),
    ],
)
def test_flags_decide_whose_pods_a_configuration_judges(opened, name, flags, judged):
    source = opened(replica("only", config(name, "MostAllocated"), *flags))
    names = "default-scheduler", "berth", "a", "b"
    assert {name for name in names if strategy(source, name) == "MostAllocated"} == judged


def test_a_given_file_judges_every_schedulers_pods(opened, tmp_path):
    (path := tmp_path / "config.yaml").write_text(
        json.dumps(config("default-scheduler", "MostAllocated"))
    )
    source = opened(replica("installed", config()), config=path)
    assert strategy(source) == strategy(source, "other") == "MostAllocated"
    assert source.policy.origin == str(path)


def test_a_bad_file_is_refused_before_the_cluster_is_read(tmp_path):
    with pytest.raises(UserError, match=r"missing\.yaml: cannot be read"):
        open_cluster(None, tmp_path / "no-kubeconfig", None, tmp_path / "missing.yaml")


def serves(text):
    return {"annotations": {"berth/serves": text}}


SCHEDULERS = {
    "kube-scheduler is hidden": ([], {}),
    "kube-scheduler runs": ([lease("kube-scheduler", age=10)], {}),
    "kube-scheduler has stopped": ([lease("kube-scheduler", age=20)], {"default-scheduler": False}),
    "its Lease's name is no scheduler's": (
        [lease("kube-scheduler"), m.pod("p", scheduler="kube-scheduler")],
        {},
    ),
    "a misspelt name is none": ([m.pod("p", scheduler="breth")], {}),
    "a controller's Lease is none": ([lease("cert-manager"), lease("descheduler")], {}),
    "another scheduler has placed a pod": (
        [m.pod("p", scheduler="volcano", node="a", status=SCHEDULED)],
        {"volcano": True},
    ),
    "and has since let its Lease run out": (
        [m.pod("p", scheduler="volcano", node="a", status=SCHEDULED), lease("volcano", age=99)],
        {"volcano": False},
    ),
    "Berth has released its Lease": ([lease("x", "", **serves("0/a,b"))], {"a": False, "b": False}),
    "Berth stands in for kube-scheduler": (
        [lease("kube-scheduler", age=99), lease("x", **serves("0/default-scheduler"))],
        {},
    ),
    "kube-scheduler has taken its Lease back": (
        [lease("kube-scheduler", transitions=1, **serves("0/default-scheduler,berth"))],
        {},
    ),
    "an old Lease beside a held one": (
        [lease("berth", age=99), lease("x", **serves("0/berth"))],
        {"berth": True},
    ),
    "a clock that is ahead stops nobody": ([lease("berth"), lease("x", age=-999)], {"berth": True}),
    "a release that never started": ([replica("p", config(), ready=False)], {"berth": False}),
    "a Ready pod whose Lease has run out": (
        [replica("p", config()), lease("berth", age=99)],
        {"berth": False},
    ),
    "a dry run": ([replica("p", config(), "--dry-run")], {"berth": False}),
    "no election": (
        [replica("p", config(), "--no-leader-elect"), lease("berth", age=99)],
        {"berth": True},
    ),
    "a release whose Lease has another name": (
        [
            replica("p", config("gpu") | {"leaderElection": {"resourceName": "berth"}}),
            lease("berth"),
        ],
        {"gpu": True},
    ),
}


@pytest.mark.parametrize(("manifests", "expected"), SCHEDULERS.values(), ids=SCHEDULERS)
def test_schedulers_are_judged_as_of_the_snapshots_own_time(opened, manifests, expected):
    assert opened(CLOCK, *manifests).schedulers == {"default-scheduler": True} | expected
