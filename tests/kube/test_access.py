import asyncio
import json

import pytest

from scheduler.kube.client.access import WRITE_RULES, PolicyRule, check_access, read_rules
from scheduler.model.errors import UserError
from scheduler.plugins.registry import KINDS
from testkit.cluster import eventually
from testkit.manifests import cluster_role, cluster_role_binding
from tests.kube.harness import connect, until, write_kubeconfig

RULES = (*read_rules(KINDS.values()), *WRITE_RULES)


async def check(kubeconfig, rules=RULES):
    async with connect(kubeconfig) as client:
        return await check_access(client, rules)


async def error_of(kubeconfig, rules=RULES):
    with pytest.raises(UserError) as caught:
        await check(kubeconfig, rules)
    assert str(caught.value).isprintable()
    return str(caught.value)


async def test_the_servers_version_is_returned(cluster):
    major, minor, _ = cluster.plane.version.split(".")
    assert await check(cluster.kubeconfig) == (int(major), int(minor))


@pytest.mark.parametrize(
    "version",
    [{"minor": "35+"}, {"minor": "36", "emulationMajor": "1", "emulationMinor": "35"}],
    ids=["a managed cluster's plus sign is ignored", "the emulated version comes first"],
)
async def test_the_version_is_the_one_whose_rules_apply(proxy, version):
    proxy.rewrite(lambda _: json.dumps({"major": "1"} | version).encode(), path="/ver")
    assert await check(proxy.kubeconfig) == (1, 35)


async def test_every_missing_permission_is_named_and_no_other(cluster):
    role = cluster_role(
        "partial",
        ("", "pods namespaces services replicationcontrollers", "get list watch"),
        ("", "nodes", "list"),
        ("", "pods/status", "patch"),
        ("", "persistentvolumeclaims persistentvolumes", "list watch patch"),
        ("apps", "replicasets statefulsets", "list watch"),
        ("policy", "poddisruptionbudgets", "list watch"),
        ("storage.k8s.io", "*", "list watch"),
    )
    cluster.add(role, cluster_role_binding("partial", "alice"))
    review = {"spec": {"user": "alice", "resourceAttributes": {"verb": "list", "resource": "pods"}}}
    path = cluster.path("SubjectAccessReview")
    eventually(lambda: cluster.request("POST", path, review)["status"]["allowed"])

    lease = PolicyRule(
        "update", "leases", "coordination.k8s.io", namespace="kube-system", name="berth"
    )
    message = await error_of(cluster.plane.kubeconfig_for("alice"), (*RULES, lease))
    assert message.endswith(
        "lacks permission to: watch nodes; create pods/binding; "
        'create, patch events.events.k8s.io; update leases.coordination.k8s.io "berth" in '
        "kube-system"
    )


async def test_a_wrong_token_is_an_error(control_plane, tmp_path):
    path = write_kubeconfig(tmp_path / "config", control_plane, {"token": "wrong"})
    assert f"rejects the credentials of kubeconfig {path}" in await error_of(path)


async def test_having_no_credentials_is_an_error(control_plane, tmp_path):
    path = write_kubeconfig(tmp_path / "config", control_plane, {})
    assert "system:anonymous" in await error_of(path)


async def test_an_untrusted_certificate_is_an_error(control_plane, tmp_path):
    path = write_kubeconfig(tmp_path / "config", control_plane, {}, certificate_authority=None)
    assert "cannot verify the TLS certificate" in await error_of(path)


async def test_http_to_an_https_port_is_an_error(control_plane, tmp_path):
    server = control_plane.url.replace("https", "http")
    path = write_kubeconfig(tmp_path / "config", control_plane, {}, server=server)
    assert "HTTP request to an HTTPS server" in await error_of(path)


@pytest.mark.parametrize(
    ("scheme", "expected"), [("https", "TLS handshake"), ("http", "not a Kubernetes API server")]
)
async def test_a_web_server_is_an_error(control_plane, tmp_path, scheme, expected):
    async def greet(reader, writer):
        await reader.read(65536)
        writer.write(b"HTTP/1.0 200 OK\r\n\r\n<html>")
        writer.close()

    async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
        url = f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        path = write_kubeconfig(tmp_path / "config", control_plane, {}, server=url)
        assert expected in await error_of(path)


async def test_a_server_that_is_down_then_starting_is_waited_for(proxy, caplog):
    proxy.answer(403, path="/readyz")
    proxy.answer(500, path="/readyz")
    with proxy.refusing():
        checking = asyncio.create_task(check(proxy.kubeconfig))
        await until(lambda: "Waiting for the API server: cannot connect" in caplog.text)
    assert (await checking)[0] == 1
    assert "is not ready (HTTP 500)" in caplog.text


async def test_a_gateway_that_hides_readyz_is_no_obstacle(proxy):
    proxy.answer(404, path="/readyz", times=None)
    assert (await check(proxy.kubeconfig))[0] == 1
