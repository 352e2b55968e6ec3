"""PodGroups in files."""

import json

import pytest

from scheduler.manifests.files import read_manifests
from scheduler.manifests.schema import types
from scheduler.model.errors import UserError
from testkit import manifests as m
from testkit.pod_groups import CRD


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


@pytest.mark.parametrize("version", ["scheduling.volcano.sh/v1beta1", "scheduling.k8s.io/v1alpha2"])
def test_another_apis_pod_group_is_passed_over(tmp_path, version):
    assert read(tmp_path, m.pod_group("g", 1) | {"apiVersion": version}) == []


def test_the_fields_are_those_of_the_crd():
    fields = CRD["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
    assert types()["PodGroup"].keys() == fields.keys()
    assert types()["PodGroupSpec"].keys() == fields["spec"]["properties"].keys()
