"""Running a kubeconfig's exec credential plugin, as client-go does."""

import os
import subprocess
from datetime import datetime
from typing import Any

import msgspec

from scheduler.kube.client.kubeconfig import ClusterEntry, ExecConfig, KubeContext
from scheduler.model.errors import UserError

#: The entry among a cluster's extensions that is meant for its plugin.
_EXTENSION = "client.authentication.k8s.io/exec"


class PluginCredentials(msgspec.Struct, rename="camel", frozen=True):
    """The credentials that a plugin gives."""

    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct, rename="camel", frozen=True):
    """What a credential plugin prints."""

    api_version: str
    status: PluginCredentials | None = None


def is_interactive(plugin: ExecConfig) -> bool:
    """Return whether the plugin gets standard input, to ask a person for a password or a code."""
    return plugin.interactive_mode != "Never" and os.isatty(0)


def run_plugin(plugin: ExecConfig, context: KubeContext, authority: bytes) -> PluginCredentials:
    """Return what the plugin gives for the context's cluster. Blocks, and raises UserError."""
    try:
        return _decode(_output(plugin, context, authority), plugin.api_version)
    except UserError as error:
        problem = " ".join(str(error).split())
        raise UserError(f'exec plugin "{plugin.command}" {problem}') from None


def _output(plugin: ExecConfig, context: KubeContext, authority: bytes) -> bytes:
    interactive = is_interactive(plugin)
    if plugin.interactive_mode == "Always" and not interactive:
        raise UserError("has interactiveMode Always, but standard input is not a terminal")
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(context.cluster, authority)
    request = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
    # A bare name is looked for on PATH.
    command = plugin.command
    program = context.user_directory / command if os.sep in command else command
    env = os.environ | {variable.name: variable.value or "" for variable in plugin.env or ()}
    try:
        # Standard error is shared, since a login prompt goes there. Input that is no terminal is
        # withheld, since it may hold the manifests of `-f -`.
        done = subprocess.run(
            [program, *(plugin.args or ())],
            env=env | {"KUBERNETES_EXEC_INFO": msgspec.json.encode(request).decode()},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            check=False,
        )
    except OSError as error:
        raise UserError(f"cannot be run: {error.strerror}. {plugin.install_hint or ''}") from None
    except (TypeError, ValueError) as error:
        raise UserError(f"cannot be run: {error}") from None
    if done.returncode < 0:
        raise UserError(f"was ended by signal {-done.returncode}")
    if done.returncode:
        raise UserError(f"failed with exit code {done.returncode}")
    return done.stdout


def _cluster_info(cluster: ClusterEntry, authority: bytes) -> dict[str, Any]:
    fields = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": authority,
        "proxy-url": cluster.proxy_url,
    }
    own = (each.get("extension") for each in cluster.extensions if each.get("name") == _EXTENSION)
    return {name: value for name, value in fields.items() if value} | {"config": next(own, None)}


def _decode(output: bytes, api_version: str) -> PluginCredentials:
    try:
        answer = msgspec.json.decode(output, type=_ExecCredential)
    except ValueError as error:
        raise UserError(f"printed no ExecCredential: {error}") from None
    if answer.api_version != api_version:
        raise UserError(f"answered in {answer.api_version}, but the kubeconfig says {api_version}")
    status = answer.status or PluginCredentials()
    if bool(status.client_certificate_data) != bool(status.client_key_data):
        raise UserError("gave a certificate or a key, but not both")
    if not (status.token or status.client_key_data):
        raise UserError("gave neither a token nor a certificate and key")
    return status
