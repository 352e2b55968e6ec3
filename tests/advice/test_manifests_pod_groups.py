"""PodGroups in files."""

import json

import pytest

from scheduler.cli.sources import open_cluster
from scheduler.manifests.files import read_cluster, read_manifests
from scheduler.manifests.schema import types
from scheduler.model.errors import UserError
from scheduler.snapshot.export import as_json, items_of
from scheduler.snapshot.kinds import GROUP_KINDS
from scheduler.snapshot.view import record_of, records_of
from testkit import conventions as c
from testkit import manifests as m
from testkit.pod_groups import CRD
from testkit.simulation import write


def read(tmp_path, manifest):
    (path := tmp_path / "group.json").write_text(json.dumps(manifest))
    return read_manifests([path])


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ({"minMembers": 2}, r'spec\.minMembers: unknown field\..*"minMember"'),
        ({"minMember": "2"}, "remove the quotes"),
        ({"minMember": 0}, "must be at least 1"),
        ({"minResources": {"memory": "1GB"}}, 'Did you mean "1G"'),
    ],
)
def test_a_mistake_is_named(tmp_path, spec, problem):
    with pytest.raises(UserError, match=problem):
        read(tmp_path, m.pod_group("g", 1) | {"spec": spec})


def native(version="v1beta1", **spec):
    group = c.native_group("g", 2, version=version)
    return group | {"spec": group["spec"] | spec}


def job_with(**scheduling):
    job = m.job("j", 2)
    return job | {"spec": job["spec"] | {"scheduling": scheduling}}


@pytest.mark.parametrize(
    ("manifest", "problem"),
    [
        (c.volcano_group("g", 2, minTaskMembers={}), r'unknown field\..*"minTaskMember"'),
        (c.volcano_group("g", 2, minTaskMember={"a": "1"}), "remove the quotes"),
        (c.volcano_group("g", -1), "must not be negative"),
        (c.volcano_group("g", 2, networkTopology={"mode": "Hard"}), 'Did you mean "hard"'),
        (c.volcano_group("g", 2, highestTierAllowed=1), "belongs under spec.networkTopology"),
        (c.volcano_group("g", 2) | {"apiVersion": "scheduling.volcano.sh/v1"}, "sh/v1beta1"),
        (native(minCount=2), "belongs under spec.schedulingPolicy.gang"),
        (native(schedulingPolicy=None), "spec.schedulingPolicy: is required"),
        (native(schedulingPolicy={"gang": {}}), "minCount: is required"),
        (native(schedulingPolicy={"gang": {"minCount": 0}}), "must be at least 1"),
        (native(schedulingPolicy={}), "exactly one of basic and gang"),
        (native(disruptionMode="PodGroup"), "disruptionMode: expected a mapping"),
        (native("v1alpha2", disruptionMode={"all": {}}), "disruptionMode: expected a string"),
        (native(schedulingConstraints={"topology": [{"key": "a b"}]}), "not the key of a label"),
        (native(schedulingConstraints={"topology": [{"key": "a"}] * 2}), "at most one key"),
        (m.pod("p", schedulingGroup={"podGroup": "g"}), 'Did you mean "podGroupName"'),
        (m.deployment("d", schedulingGroup={}), "template.spec.schedulingGroup.podGroupName: is"),
        (job_with(schedulingPolicy={"gangs": {}}), 'Did you mean "gang"'),
    ],
)
def test_a_mistake_in_another_convention_is_named(tmp_path, manifest, problem):
    with pytest.raises(UserError, match=problem):
        read(tmp_path, manifest)


def test_three_pod_groups_of_one_name_are_kept_apart_through_a_snapshot(tmp_path):
    groups = [
        m.pod_group("g", 2),
        c.volcano_group("g", 3, laterField="x") | {"status": {"phase": "Pending"}},
        c.native_group("g", 4, version="v1alpha2", topology=c.RACK, whole=True),
    ]
    groups[1]["metadata"] |= {"uid": "from-a-server", "resourceVersion": "7"}
    before = read_cluster([write(tmp_path / "dump.json", groups)])
    (path := tmp_path / "snapshot.json").write_text("\n".join(as_json(items_of(before))))
    ours, volcano, own = records_of(after := read_cluster([path]))

    assert [ours, volcano, own] == list(records_of(before))
    assert (ours.min_member, own.min_member, own.disruption.name) == (2, 4, "ALL")
    assert "spec.laterField" in volcano.problem
    [stored] = after.of_kind("PodGroup.scheduling.volcano.sh")
    assert stored.load()["status"] == {"phase": "Pending"}


@pytest.mark.parametrize("mark", [c.in_volcano_group, c.in_native_group])
def test_a_finished_member_with_no_label_is_kept(tmp_path, mark):
    done = {"status": {"phase": "Succeeded"}}
    pods = [mark(m.pod("member", node="a"), "g") | done, m.pod("other", node="a") | done]
    snapshot = read_cluster([write(tmp_path / "dump.json", pods)])
    assert [ref.name for ref in snapshot.finished_members] == ["member"]


@pytest.mark.parametrize("mark", [c.in_volcano_group, c.in_native_group])
@pytest.mark.parametrize(
    ("note", "why"),
    [
        ({"berth/snapshot-format": "0.2"}, "kept none"),
        (
            {"berth/unreadable": json.dumps(dict.fromkeys(GROUP_KINDS[1:], "forbidden"))},
            "forbidden",
        ),
    ],
)
def test_missing_pod_groups_get_a_warning_only_if_a_pod_names_one(tmp_path, mark, note, why):
    metadata = {"name": "berth-snapshot", "namespace": "kube-system", "annotations": note}
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}

    def warnings(pod):
        return open_cluster([write(tmp_path / "a.json", [lease, pod])], None, None, None).warnings

    assert warnings(m.pod("p")) == ()
    [warning] = warnings(mark(m.pod("p"), "g"))
    assert all(words in warning for words in ("could not list podgroups.scheduling.", why))


def test_a_native_group_gets_the_priority_of_its_class(tmp_path):
    files = [native(priorityClassName="high"), m.priority_class("high", 7)]
    group, _ = read_manifests([write(tmp_path / "files.json", files)])
    assert record_of(group).priority == 7


@pytest.mark.parametrize("kind", ["Workload", "CompositePodGroup"])
def test_the_other_kinds_of_the_native_api_are_passed_over(tmp_path, kind):
    assert read(tmp_path, native() | {"kind": kind}) == []


def test_the_fields_are_those_of_the_crd():
    fields = CRD["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
    assert types()["PodGroup"].keys() == fields.keys()
    assert types()["PodGroupSpec"].keys() == fields["spec"]["properties"].keys()
