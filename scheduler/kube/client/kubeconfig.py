"""Finding the cluster and the user, where kubectl looks for them."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
import yaml

from scheduler.model.errors import UserError
from scheduler.model.suggest import did_you_mean
from scheduler.model.text import printable

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class _ContextEntry(msgspec.Struct, rename="kebab", frozen=True):
    """An entry of a kubeconfig's `contexts`."""

    cluster: str
    user: str = ""
    namespace: str = ""


class ClusterEntry(msgspec.Struct, rename="kebab", frozen=True):
    """An entry of a kubeconfig's `clusters`."""

    server: str
    certificate_authority: str = ""
    certificate_authority_data: bytes = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: tuple[dict[str, Any], ...] = ()


class _ExecEnvVar(msgspec.Struct, frozen=True):
    """An environment variable for a credential plugin."""

    name: str
    value: str | None = None


class ExecConfig(msgspec.Struct, rename="camel", frozen=True):
    """A credential plugin. kubectl writes null for a list that is empty."""

    command: str
    api_version: str
    args: tuple[str, ...] | None = None
    env: tuple[_ExecEnvVar, ...] | None = None
    install_hint: str | None = None
    provide_cluster_info: bool | None = None
    #: IfAvailable, where it is not given.
    interactive_mode: Literal["Never", "IfAvailable", "Always", ""] | None = None


class UserEntry(msgspec.Struct, rename="kebab", frozen=True):
    """An entry of a kubeconfig's `users`."""

    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: bytes = b""
    client_key: str = ""
    client_key_data: bytes = b""
    username: str = ""
    password: str = ""
    exec: ExecConfig | None = None
    auth_provider: dict[str, Any] | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = msgspec.field(default_factory=dict)


@dataclass(frozen=True, repr=False)
class KubeContext:
    """A context's cluster and user, each with the directory that its relative paths start from."""

    #: Where they were found, for messages.
    origin: str
    cluster: ClusterEntry
    cluster_directory: Path
    user: UserEntry
    user_directory: Path
    #: The context's.
    namespace: str = ""


def resolve_context(kubeconfig: Path | None, context: str | None) -> KubeContext:
    """Return the context from the file, else $KUBECONFIG or ~/.kube/config, else the pod's own."""
    if kubeconfig is not None:
        return _from_files([kubeconfig.expanduser()], context)

    listed = os.environ.get("KUBECONFIG") or "~/.kube/config"
    candidates = [Path(path).expanduser() for path in listed.split(os.pathsep) if path]
    if present := [path for path in candidates if os.path.exists(path)]:  # noqa: PTH110 (never raises)
        return _from_files(present, context)

    if context:
        raise UserError(printable(f'context "{context}" needs a kubeconfig: none is at {listed}'))
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    if not host or not port:
        raise UserError(
            f"no kubeconfig is at {printable(listed)}, and this is not a pod: pass --kubeconfig"
        )
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = ClusterEntry(server, certificate_authority="ca.crt")
    user = UserEntry(token_file="token")
    return KubeContext("the pod's service account", cluster, SERVICE_ACCOUNT, user, SERVICE_ACCOUNT)


def _config_library() -> Any:
    """Return `kubernetes.config`. Importing it takes half a second, and a pod has no use for it."""
    from kubernetes import config

    return config


def _from_files(paths: list[Path], context_name: str | None) -> KubeContext:
    merger = _config_library().kube_config.KubeConfigMerger("")
    for path in paths:
        _merge(merger, path)
    origin = printable(f"kubeconfig {os.pathsep.join(map(str, paths))}")
    if merger.config is None:
        raise UserError(f"{origin} is empty")

    # The library lets the last file choose the context. kubectl lets the first.
    chosen = (file.get("current-context") for file in merger.config_files.values())
    context_name = context_name or next(filter(None, chosen), None)
    if not context_name:
        raise UserError(f"{origin} has no current-context: pass --context")

    merged = merger.config.value
    context, _ = _entry(merged, "context", context_name, _ContextEntry, origin)
    cluster, cluster_directory = _entry(merged, "cluster", context.cluster, ClusterEntry, origin)
    user, user_directory = UserEntry(), Path()
    if context.user:
        user, user_directory = _entry(merged, "user", context.user, UserEntry, origin)
    return KubeContext(origin, cluster, cluster_directory, user, user_directory, context.namespace)


def _merge(merger: Any, path: Path) -> None:
    try:
        merger.load_config(str(path))
    except _config_library().ConfigException:
        return  # The file is empty, which kubectl allows in a list.
    except OSError as error:
        problem = f"cannot be read: {error.strerror}"
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a token.
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = f"is not valid YAML{line}: {error.problem}"
    except (yaml.YAMLError, ValueError):
        problem = "is not valid YAML"
    except (AttributeError, LookupError, TypeError):
        problem = "does not hold lists of named clusters, contexts and users"
    else:
        return
    raise UserError(printable(f"kubeconfig {path} {problem}"))


_E = TypeVar("_E", bound=msgspec.Struct)


def _entry(
    merged: dict[str, Any], kind: str, name: str, shape: type[_E], origin: str
) -> tuple[_E, Path]:
    """Return the named entry, and the directory of the file that defines it."""
    nodes = {
        str(node.value.get("name")): node
        for node in merged[f"{kind}s"]
        if isinstance(node.value, dict)
    }
    name = str(name)
    if name not in nodes:
        hint = did_you_mean(name, nodes) or f" It has {', '.join(sorted(nodes)) or 'none'}."
        raise UserError(printable(f'{origin} has no {kind} "{name}".{hint}'))

    node = nodes[name]
    fields = node.value.get(kind) or {}
    if isinstance(fields, dict):
        fields = {key: _unwrapped(key, value) for key, value in fields.items() if value is not None}
    try:
        return msgspec.convert(fields, shape), Path(node.path).absolute().parent
    except msgspec.ValidationError as error:
        raise UserError(printable(f'{origin}: {kind} "{name}" is malformed: {error}')) from None


def _unwrapped(key: object, value: object) -> object:
    """Return a field's value, less white space if it is base64, which Go lets span lines."""
    if str(key).endswith("-data") and isinstance(value, str):
        return "".join(value.split())
    return value
