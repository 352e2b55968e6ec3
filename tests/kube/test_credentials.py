import asyncio
import base64
import json
import os
import shutil
import subprocess
import sys
import time

import pytest
import yaml

from scheduler.kube.client import credentials, identity, kubeconfig
from scheduler.kube.client.api import open_session
from scheduler.kube.client.credentials import load_credentials
from scheduler.kube.client.errors import RejectedError, TlsError
from scheduler.model.errors import UserError
from scheduler.sandbox.control_plane import ControlPlane
from tests.kube.harness import connect, http_proxy, until, whoami, write_kubeconfig

# Prints the status in status.json, once the file `pause` is gone.
PLUGIN = f"""#!{sys.executable}
import json, os, pathlib, time
here = pathlib.Path(__file__).parent
with (here / "runs").open("a") as runs:
    print(os.environ["KUBERNETES_EXEC_INFO"], file=runs)
while (here / "pause").exists():
    time.sleep(0.01)
status = json.loads((here / "status.json").read_text())
print(json.dumps({{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential",
                  "status": status}}))
"""
EXEC = {"apiVersion": "client.authentication.k8s.io/v1", "command": "./plugin"}


@pytest.fixture(autouse=True)
def _bare_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in list(os.environ):
        if name.startswith(("KUBECONFIG", "KUBERNETES_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def config(tmp_path, control_plane):
    return lambda user, **cluster: write_kubeconfig(
        tmp_path / "config", control_plane, user, **cluster
    )


@pytest.fixture
def plugin(tmp_path):
    """Sets what the exec plugin says."""
    (tmp_path / "plugin").write_text(PLUGIN)
    (tmp_path / "plugin").chmod(0o700)
    return lambda **status: (tmp_path / "status.json").write_text(json.dumps(status))


@pytest.fixture(scope="module")
def certified(tmp_path_factory):
    """A control plane that knows the self-signed `dave`, with his certificate and key."""
    directory = tmp_path_factory.mktemp("certificate")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=dave -keyout key -out crt"
    subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    with ControlPlane(api_server_flags=[f"--client-ca-file={directory / 'crt'}"]) as plane:
        yield plane, directory / "crt", directory / "key"


def in_seconds(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + seconds))


async def user_of(path=None, context=None):
    async with connect(path, context) as client:
        return await whoami(client)


async def test_the_flag_beats_the_variable_which_beats_the_home_directory(
    control_plane, tmp_path, monkeypatch
):
    (tmp_path / ".kube").mkdir()
    shutil.copy(control_plane.kubeconfig_for("alice"), tmp_path / ".kube/config")
    assert await user_of() == "alice"
    monkeypatch.setenv("KUBECONFIG", str(control_plane.kubeconfig_for("bob")))
    assert await user_of() == "bob"
    assert await user_of(control_plane.kubeconfig_for("carol")) == "carol"


async def test_a_list_of_files_is_merged_and_the_first_to_say_something_wins(
    control_plane, tmp_path, monkeypatch
):
    first = {
        "current-context": "mine",
        "contexts": [{"name": "mine", "context": {"cluster": "sandbox", "user": "bob"}}],
        "users": [{"name": "bob", "user": {"token": control_plane.tokens["bob"]}}],
    }
    (tmp_path / "first").write_text(yaml.safe_dump(first))
    (tmp_path / "empty").touch()
    files = [tmp_path / name for name in ("absent", "empty", "first")]
    files.append(control_plane.kubeconfig_for("alice"))
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))
    assert await user_of() == "bob"
    assert await user_of(context="sandbox") == "alice"


async def test_paths_are_relative_to_the_kubeconfig(config, control_plane, tmp_path):
    shutil.copy(control_plane.ca_file, tmp_path / "ca.pem")
    (tmp_path / "token").write_text(control_plane.tokens["alice"] + "\n")
    assert await user_of(config({"tokenFile": "token"}, certificate_authority="ca.pem")) == "alice"


async def test_a_pod_uses_its_service_account_and_follows_its_rotation(
    control_plane, tmp_path, monkeypatch
):
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setattr(identity, "REREAD_PERIOD", 0)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(control_plane.port))
    shutil.copy(control_plane.ca_file, tmp_path / "ca.crt")
    (tmp_path / "token").write_text(control_plane.tokens["alice"])
    async with connect(None) as client:
        before = client.credentials.identity
        (tmp_path / "token").write_text(control_plane.tokens["bob"])
        await whoami(client)
        await until(lambda: client.credentials.identity is not before)
        assert await whoami(client) == "bob"
        assert client.credentials.identity.tls is before.tls, "connections should be kept"


async def test_a_401_rereads_the_token_file_and_repeats_the_request(
    config, control_plane, tmp_path
):
    (tmp_path / "token").write_text("revoked")
    async with connect(config({"tokenFile": "token"})) as client:
        (tmp_path / "token").write_text(control_plane.tokens["bob"])
        assert await whoami(client) == "bob"


async def test_a_token_file_that_vanishes_leaves_the_last_token_in_use(
    config, control_plane, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(identity, "REREAD_PERIOD", 0)
    (tmp_path / "token").write_text(control_plane.tokens["bob"])
    async with connect(config({"tokenFile": "token"})) as client:
        (tmp_path / "token").unlink()
        await whoami(client)
        await until(lambda: "cannot read token file" in caplog.text)
        assert await whoami(client) == "bob"


async def test_an_expired_plugin_token_is_renewed_once_while_the_loop_runs_on(
    config, control_plane, plugin, tmp_path
):
    plugin(token=control_plane.tokens["alice"], expirationTimestamp=in_seconds(-1))
    async with connect(config({"exec": {**EXEC, "provideClusterInfo": True}})) as client:
        plugin(token=control_plane.tokens["bob"], expirationTimestamp=in_seconds(3600))
        (tmp_path / "pause").touch()
        answers = asyncio.gather(*(whoami(client) for _ in range(10)))
        await until(lambda: len((tmp_path / "runs").read_text().splitlines()) == 2)
        (tmp_path / "pause").unlink()
        assert await answers == ["bob"] * 10
    _, second = (tmp_path / "runs").read_text().splitlines()
    assert json.loads(second)["spec"]["cluster"]["server"] == control_plane.url


async def test_a_storm_of_401s_runs_the_plugin_once(config, plugin, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "RENEWAL_GAP", 600)
    plugin(token="revoked")
    async with connect(config({"exec": EXEC})) as client:
        for _ in range(5):
            with pytest.raises(RejectedError, match="Unauthorized"):
                await whoami(client)
    assert len((tmp_path / "runs").read_text().splitlines()) == 2


async def test_a_hung_plugin_fails_the_request_instead_of_hanging_it(
    config, plugin, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(credentials, "RENEWAL_TIMEOUT", 0.2)
    plugin(token="revoked")
    async with connect(config({"exec": {**EXEC, "interactiveMode": "Never"}})) as client:
        (tmp_path / "pause").touch()
        try:
            with pytest.raises(RejectedError):
                await whoami(client)
        finally:
            (tmp_path / "pause").unlink()
    assert "no answer in time" in caplog.text


async def test_a_plugin_that_has_the_terminal_is_waited_for(
    config, control_plane, plugin, tmp_path, monkeypatch
):
    monkeypatch.setattr(credentials, "RENEWAL_TIMEOUT", 0)
    monkeypatch.setattr(os, "isatty", lambda descriptor: descriptor == 0)
    plugin(token="revoked")
    async with connect(config({"exec": EXEC})) as client:
        plugin(token=control_plane.tokens["bob"])
        assert await whoami(client) == "bob"


@pytest.mark.parametrize("source", ["files", "data", "plugin"])
async def test_a_client_certificate_is_presented(certified, plugin, tmp_path, source):
    plane, certificate, key = certified
    plugin(clientCertificateData=certificate.read_text(), clientKeyData=key.read_text())
    user = {
        "files": {"client-certificate": str(certificate), "client-key": str(key)},
        "data": {
            "client-certificate-data": base64.encodebytes(certificate.read_bytes()).decode(),
            "client-key-data": base64.b64encode(key.read_bytes()).decode(),
        },
        "plugin": {"exec": EXEC},
    }[source]
    assert await user_of(write_kubeconfig(tmp_path / "config", plane, user)) == "dave"


async def test_a_certificate_that_a_plugin_gives_after_a_401_is_used(certified, plugin, tmp_path):
    plane, certificate, key = certified
    plugin(token="revoked")
    async with connect(write_kubeconfig(tmp_path / "config", plane, {"exec": EXEC})) as client:
        plugin(clientCertificateData=certificate.read_text(), clientKeyData=key.read_text())
        assert await whoami(client) == "dave"


async def test_impersonation_is_honoured(config, control_plane):
    assert await user_of(config({"token": control_plane.tokens["admin"], "as": "erin"})) == "erin"


async def test_the_certificate_is_checked_against_tls_server_name(config, control_plane):
    user = {"token": control_plane.tokens["alice"]}
    for name in ("kubernetes.default.svc", "kubernetes.default.svc."):
        assert await user_of(config(user, tls_server_name=name)) == "alice"
    with pytest.raises(TlsError, match=r"not valid for 'other\.example'"):
        await user_of(config(user, tls_server_name="other.example"))


async def test_an_unknown_authority_is_refused_unless_verification_is_turned_off(
    config, control_plane, caplog
):
    user = {"token": control_plane.tokens["alice"]}
    with pytest.raises(TlsError, match="cannot verify"):
        await user_of(config(user, certificate_authority=None))
    insecure = config(user, certificate_authority=None, insecure_skip_tls_verify=True)
    assert await user_of(insecure) == "alice"
    assert "turns off TLS verification" in caplog.text


async def test_requests_are_tunnelled_through_proxy_url(config, control_plane):
    user = {"token": control_plane.tokens["bob"]}
    async with http_proxy(control_plane) as (url, tunnels):
        assert await user_of(config(user, proxy_url=url)) == "bob"
    assert tunnels == [[b"CONNECT", f"127.0.0.1:{control_plane.port}".encode()]]


def proxy_for(config, server):
    """The proxy that would be used. Nothing is sent to either."""
    return str(load_credentials(config({}, server=server), None).proxy or "")


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("", "localhost 127.0.0.2 [::1] [::ffff:127.0.0.1]", "api.example 198.51.100.1"),
        ("corp.example", "corp.example a.b.CORP.example:6443", "mycorp.example"),
        (".corp.example", "api.corp.example", "corp.example"),
        ("*.Corp.example", "api.corp.example", "corp.example mycorp.example"),
        ("*corp.example, api.*", "", "corp.example mycorp.example api.example"),
        ("other.example, *", "api.example 192.0.2.1", ""),
        ("api.example:443", "api.example", "api.example:6443"),
        ("*.corp.example:6443", "api.corp.example:6443", "api.corp.example"),
        ("bücher.example", "api.bücher.example xn--bcher-kva.example", "bucher.example"),
        ("a.example, 192.0.2.9/24", "192.0.2.1", "198.51.100.1 [2001:db8::1]"),
        ("192.0.2.1:6443", "192.0.2.1:6443", "192.0.2.1"),
        ("2.1, 192.0.2.0/255.255.255.0, 192.0.2.0/33", "", "192.0.2.1"),
        ("2001:db8::/32", "[2001:db8::1]", "[2001:db9::1]"),
        ("2001:db8:0::1", "[2001:db8::1]:6443", "[2001:db8::2]"),
        ("[2001:db8:0::1]:6443", "[2001:db8::1]:6443", "[2001:db8::1]"),
        (" , :443, ., []:443, a..b", "", "api.example 192.0.2.1"),
    ],
)
def test_no_proxy_is_read_as_go_reads_it(config, monkeypatch, no_proxy, direct, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.example:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    expected = dict.fromkeys(direct.split(), "")
    expected |= dict.fromkeys(proxied.split(), "http://proxy.example:3128")
    assert {host: proxy_for(config, f"https://{host}") for host in expected} == expected


def test_a_proxy_variable_in_capitals_wins_unless_it_is_empty(config, monkeypatch):
    for name, value in {
        "HTTPS_PROXY": "upper.example",
        "https_proxy": "lower.example",
        "HTTP_PROXY": "",
        "http_proxy": "plain.example",
        "NO_PROXY": "a.example",
        "no_proxy": "b.example",
    }.items():
        monkeypatch.setenv(name, value)
    assert proxy_for(config, "https://a.example") == ""
    assert proxy_for(config, "https://b.example") == "http://upper.example"
    assert proxy_for(config, "http://b.example") == "http://plain.example"


@pytest.mark.parametrize("scheme", ["http", "HTTP", "hTtP"])
def test_no_token_is_sent_without_tls(config, scheme):
    path = config({"token": "secret"}, server=f"{scheme}://127.0.0.1:8001")
    assert load_credentials(path, None).identity.headers == ()


async def test_the_session_for_kopf_signs_its_requests_with_a_fresh_token(
    config, control_plane, tmp_path
):
    (tmp_path / "token").write_text("revoked")
    found = load_credentials(config({"tokenFile": "token"}), None)
    (tmp_path / "token").write_text(control_plane.tokens["admin"])
    async with open_session(found) as session:
        for expected in (401, 200):
            async with session.get(f"{found.server}/api/v1/nodes") as response:
                assert response.status == expected


def shell(script):
    return {"exec": {**EXEC, "command": "sh", "args": ["-c", script]}}


def error_of(path, context=None):
    with pytest.raises(UserError) as caught:
        load_credentials(path, context)
    message = str(caught.value)
    assert message.isprintable()
    assert "secret" not in message
    return message


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (b"", "is empty"),
        (b"users:\n- token: secret\n  a: [", "is not valid YAML at line 3"),
        (b"\xff\xfe\x00", "is not valid YAML"),
        (b"just words", "does not hold lists"),
        (b"clusters: 7", "does not hold lists"),
        (b"kind: Config", "has no current-context"),
        (b"current-context: a", 'has no context "a". It has none.'),
        (b"current-context: a\ncontexts: [{name: a}]", "missing required field `cluster`"),
        (b"current-context: a\ncontexts: [{name: a, context: {cluster: b}}]", 'no cluster "b"'),
    ],
)
def test_a_garbled_file_is_one_line_that_names_it(tmp_path, text, expected):
    (tmp_path / "config").write_bytes(text)
    message = error_of(tmp_path / "config")
    assert expected in message
    assert str(tmp_path / "config") in message


@pytest.mark.parametrize(
    ("user", "cluster", "expected"),
    [
        ({}, {"certificate_authority": "no.crt"}, "cannot read certificate-authority"),
        ({}, {"certificate_authority": "config"}, "holds no PEM certificate"),
        ({}, {"certificate_authority_data": "!"}, "Invalid base64"),
        ({}, {"insecure_skip_tls_verify": True}, "contradicts certificate-authority"),
        ({}, {"server": "https://host:port"}, "is not an http or https URL"),
        ({}, {"proxy_url": "socks5://me:secret@127.0.0.1"}, '"socks5://127.0.0.1" is not an http'),
        ({}, {"proxy_url": "me:secret@127.0.0.1:port"}, '"127.0.0.1:port" is not an http'),
        ({"client-certificate": "no.crt"}, {}, "cannot read client-certificate"),
        ({"client-certificate": "config"}, {}, "must be given together"),
        ({"client-certificate": "config", "client-key": "config"}, {}, "not a matching"),
        ({"tokenFile": "none"}, {}, "cannot read token file"),
        ({"token": "secret\nX: y"}, {}, "control character"),
        ({"as": "alice\n"}, {"server": "http://127.0.0.1:1"}, "control character"),
        ({"token": ["secret"]}, {}, 'user "u" is malformed'),
        ({"auth-provider": {"name": "oidc"}}, {}, "use an exec plugin"),
        ({"exec": {**EXEC, "installHint": "Get it\nhere"}}, {}, "directory. Get it here"),
        ({"exec": {"command": "true"}}, {}, "missing required field `apiVersion`"),
        ({"exec": {**EXEC, "interactiveMode": "never"}}, {}, "exec.interactiveMode"),
        ({"exec": {**EXEC, "args": ["secret\0"]}}, {}, "cannot be run: embedded null byte"),
        (shell("echo secret"), {}, "printed no ExecCredential"),
        (shell("echo secret; exit 3"), {}, 'exec plugin "sh" failed with exit code 3'),
        (shell("kill $$"), {}, "was ended by signal 15"),
        (shell("""echo '{"apiVersion": "v0"}'"""), {}, "answered in v0, but the kubeconfig says"),
    ],
)
def test_an_unusable_entry_is_one_line(config, user, cluster, expected):
    assert expected in error_of(config(user, **cluster))


def test_a_plugin_that_gives_nothing_or_half_a_pair_is_an_error(config, plugin):
    plugin()
    assert "neither a token nor a certificate" in error_of(config({"exec": EXEC}))
    plugin(token="secret", clientKeyData="secret")
    assert "a certificate or a key, but not both" in error_of(config({"exec": EXEC}))


def test_a_mistyped_context_gets_a_suggestion(config):
    assert error_of(config({}), "stagin").endswith('no context "stagin". Did you mean "staging"?')


def test_finding_nothing_says_where_it_looked(tmp_path):
    assert error_of(tmp_path / "none").endswith("cannot be read: No such file or directory")
    assert "~/.kube/config, and this is not a pod" in error_of(None)
    assert 'context "a" needs a kubeconfig' in error_of(None, "a")
