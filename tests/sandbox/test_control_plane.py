import os
import stat
import subprocess
import sys
import tempfile

import pytest

from scheduler.kube.client.errors import ApiError
from scheduler.model.errors import UserError
from scheduler.sandbox.client import Client
from scheduler.sandbox.control_plane import ControlPlane
from scheduler.sandbox.processes import ProcessError
from testkit import manifests as m
from testkit.cluster import eventually
from tests.sandbox.leftovers import running_in


def names(objects):
    return [item["metadata"]["name"] for item in objects]


def test_the_client_creates_reads_patches_and_deletes_by_kind(cluster):
    cluster.add(m.namespace("team"), m.pod("a", labels={"x": "1"}), m.pod("b", namespace="team"))
    assert names(cluster.list("Pod")) == names(cluster.list("Pod", None, labels="x=1")) == ["a"]
    assert names(cluster.list("Pod", None, fields="metadata.name=b")) == ["b"]
    cluster.patch("Pod", "a", {"metadata": {"labels": {"x": None, "y": "2"}}})
    cluster.patch_status("Pod", "a", {"phase": "Running"})
    pod = cluster.get("Pod", "a")
    assert (pod["metadata"]["labels"], pod["status"]["phase"]) == ({"y": "2"}, "Running")
    cluster.delete("Pod", "b", "team")
    assert cluster.find("Pod", "b", "team") is None


def test_a_misspelt_field_or_kind_is_refused(cluster):
    with pytest.raises(ApiError, match=r'unknown field "spec\.nodeSelectr"'):
        cluster.create(m.pod("a", nodeSelectr={}))
    with pytest.raises(ApiError, match="no kind Pdo"):
        cluster.list("Pdo")


def test_a_user_may_do_only_what_a_role_grants(cluster):
    alice = cluster.plane.client_for("alice")

    def may_list(kind):
        try:
            alice.list(kind)
        except ApiError as error:
            if error.status != 403:
                raise
            return False
        return True

    assert not may_list("Node")
    cluster.add(m.cluster_role("r", ("", "nodes", "list")), m.cluster_role_binding("r", "alice"))
    eventually(lambda: may_list("Node"))
    assert not may_list("Pod")


def test_a_wrong_token_or_another_planes_certificate_is_refused(control_plane, live_control_plane):
    url, token = control_plane.url, control_plane.tokens["admin"]
    with pytest.raises(ApiError, match="Unauthorized") as refusal:
        Client(url, control_plane.ca_file, "wrong").list("Node")
    assert refusal.value.status == 401
    with pytest.raises(ConnectionError, match="CERTIFICATE_VERIFY_FAILED"):
        Client(url, live_control_plane.ca_file, token).list("Node")


def test_etcd_listens_only_on_sockets_in_a_private_directory(control_plane):
    assert stat.S_IMODE(control_plane.directory.stat().st_mode) == 0o700
    urls = [str(a) for a in control_plane.components["etcd"].popen.args if "--listen" in str(a)]
    sockets = [control_plane.directory / url.partition("=unix://")[2] for url in urls]
    assert [path.is_socket() for path in sockets] == [True, True]


def test_objects_survive_a_restart_of_the_api_server(cluster):
    cluster.add(m.node("a"))
    cluster.plane.stop_api_server()
    with pytest.raises(ConnectionError):
        cluster.list("Node")
    cluster.plane.start_api_server()
    assert cluster.kubectl("get", "nodes", "-o", "name") == "node/a\n"


@pytest.mark.parametrize("fixture", ["cluster", "live_cluster"])
def test_a_wipe_removes_even_what_resists_deletion(request, fixture):
    cluster = request.getfixturevalue(fixture)
    held = m.pod("p", node="gone", namespace="team", metadata={"finalizers": ["example.com/hold"]})
    cluster.add(m.namespace("team"), m.node("a"), m.deployment("d", 20), m.priority_class("p", 1))
    if fixture == "live_cluster":
        eventually(lambda: cluster.find("ServiceAccount", "default", "team"))
    cluster.add(held)
    cluster.wipe()
    assert not [o for kind in ("Pod", "Node", "Deployment") for o in cluster.list(kind, None)]
    assert cluster.find("Namespace", "team") is cluster.find("PriorityClass", "p") is None
    assert cluster.find("ClusterRole", "system:kube-scheduler")


def test_a_program_that_does_not_exist_is_named(control_plane, tmp_path):
    with pytest.raises(UserError, match=r"cannot run .*absent: No such file"):
        control_plane.spawn("absent", [tmp_path / "absent"])


def test_a_failed_start_shows_the_log_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    plane = ControlPlane(api_server_flags=["--no-such-flag"])
    with pytest.raises(ProcessError, match="kube-apiserver exited with status 1") as caught, plane:
        pass
    assert "unknown flag: --no-such-flag" in "\n".join(caught.value.log_tail)
    assert not running_in(tmp_path)
    assert not list(tmp_path.iterdir())


def test_nothing_outlives_a_parent_that_is_killed(tmp_path):
    script = """
import signal
from scheduler.sandbox.control_plane import ControlPlane

with ControlPlane() as plane:
    plane.spawn("with-grandchild", ["sh", "-c", "sleep 600 & wait"])
    print("up", flush=True)
    signal.pause()
"""
    with subprocess.Popen(
        [sys.executable, "-c", script],
        env={**os.environ, "TMPDIR": tmp_path},
        stdout=subprocess.PIPE,
    ) as parent:
        try:
            assert parent.stdout.readline() == b"up\n"
            eventually(lambda: {"etcd", "kube-apiserver", "sleep"} <= set(running_in(tmp_path)))
        finally:
            parent.kill()
    eventually(lambda: not running_in(tmp_path) and not list(tmp_path.iterdir()))
