"""From a KubeSchedulerConfiguration and the command line's flags to a `Configuration`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from scheduler.config import schema
from scheduler.config.election import resolve_election
from scheduler.config.features import resolve_features
from scheduler.config.profiles import resolve_profile
from scheduler.config.registry import Registry
from scheduler.config.strict import decode
from scheduler.framework.configuration import ClientConnection, Configuration, LeaderElection
from scheduler.framework.plugin import Profile
from scheduler.model.documents import read_documents
from scheduler.model.field_path import FieldPath, quoted
from scheduler.model.suggest import did_you_mean
from scheduler.model.syntax import check_qualified_name, is_namespace_name

DEFAULT_NAME = "berth"

_UPSTREAM_NAME = "default-scheduler"
_UPSTREAM_LEASE = "kube-scheduler"
_NAME_FLAG = "--scheduler-name"
_TAKE_OVER_FLAG = "--take-over-default-scheduler"
# Several times what a ConfigMap can hold. It stops a wrong path from filling memory.
_MAX_BYTES = 4 << 20


def load_configuration(
    file: Path | None,
    *,
    scheduler_names: Sequence[str] = (),
    take_over: bool = False,
    leader_elect: bool = True,
    dry_run: bool = False,
) -> Configuration:
    """Return the configuration in a file, or with None every default. Raises `UserError`.

    The keywords are the flags `--scheduler-name`, `--take-over-default-scheduler`, `--dry-run`
    and, when false, `--no-leader-elect`.
    """
    return parse_configuration(
        _read(file) if file else None,
        source=str(file or ""),
        scheduler_names=scheduler_names,
        take_over=take_over,
        leader_elect=leader_elect,
        dry_run=dry_run,
    )


def _read(file: Path) -> Mapping[str, Any]:
    documents, path = read_documents(file, max_bytes=_MAX_BYTES), FieldPath(str(file))
    header = f'"apiVersion: {schema.API_VERSION}" and "kind: {schema.KIND}"'
    if not documents:
        path.refuse(f"is empty; a configuration has at least {header}")
    if len(documents) > 1:
        path.refuse(f"holds {len(documents)} documents; it must hold one {schema.KIND}")
    document = documents[0]
    if not (isinstance(document, dict) and document.get("apiVersion") and document.get("kind")):
        path.refuse(f"is not a configuration, which has {header} at its top level")
    return document


def parse_configuration(
    document: Mapping[str, Any] | None = None,
    *,
    source: str = "",
    scheduler_names: Sequence[str] = (),
    take_over: bool = False,
    leader_elect: bool = True,
    dry_run: bool = False,
    registry: Registry | None = None,
) -> Configuration:
    """Return what `load_configuration` would for a document, which may omit apiVersion and kind."""
    document, path = document or {}, FieldPath(source)
    _check_type(document, path)
    if isinstance(hints := document.get("hints"), bool):  # YAML reads a bare `off` as false.
        document = {**document, "hints": "redacted" if hints else "off"}
    written = decode(document, schema.Configuration, path)
    if written.extenders:
        (path / "extenders").refuse(
            "Berth does not call extenders, and would place pods that they reject"
        )
    initial, longest = written.pod_initial_backoff_seconds, written.pod_max_backoff_seconds
    if longest < initial:
        (path / "podMaxBackoffSeconds").refuse(
            f"{longest} must be at least podInitialBackoffSeconds, which is {initial}"
        )
    listed = _profiles(written, path / "profiles", registry or Registry())
    profiles = _serve(listed, scheduler_names, path / "profiles")
    election = resolve_election(
        written.leader_election
        if leader_elect and not dry_run
        else replace(written.leader_election, leader_elect=False),
        profiles[0].scheduler_name,
        path / "leaderElection",
    )
    if not dry_run:  # It competes with nobody, so it may shadow the default scheduler.
        _guard_default_scheduler(profiles, election, take_over, path)
    connection = _connection(written.client_connection, path / "clientConnection")
    for index, name in enumerate(written.volcano_namespaces):
        if not is_namespace_name(name):
            (path / "volcanoNamespaces" / index).refuse("is not the name of a namespace")
    _notice_tuning(written, path)
    return Configuration(
        profiles=profiles,
        leader_election=election,
        client_connection=connection,
        pod_initial_backoff=float(initial),
        pod_max_backoff=float(longest),
        hints=written.hints,
        features=resolve_features(written, path),
        volcano_namespaces=written.volcano_namespaces,
        notices=tuple(path.notices),
    )


def _check_type(document: Mapping[str, Any], path: FieldPath) -> None:
    """Refuse the wrong kind or version of file, which says more than its first unknown field."""
    kind = str(document.get("kind", schema.KIND))
    if kind == "ConfigMap":
        (path / "kind").refuse(f"is ConfigMap; pass the {schema.KIND} that is inside its data")
    if kind == "Config":
        (path / "kind").refuse("is Config; a kubeconfig goes to --kubeconfig")
    if kind != schema.KIND:
        (path / "kind").refuse(f"is {quoted(kind)}; it must be {schema.KIND}")
    version = str(document.get("apiVersion", schema.API_VERSION))
    if version.startswith((f"{schema.API_VERSION}alpha", f"{schema.API_VERSION}beta")):
        (path / "apiVersion").refuse(
            f"Kubernetes has removed {quoted(version)}; change it to {schema.API_VERSION}, "
            "and Berth will name any field or plugin that v1 dropped"
        )
    if version != schema.API_VERSION:
        (path / "apiVersion").refuse(f"is {quoted(version)}; it must be {schema.API_VERSION}")
    for field in ("healthzBindAddress", "metricsBindAddress"):
        if field in document:
            (path / field).refuse("is not part of v1; remove it and use --listen")


def _profiles(written: schema.Configuration, path: FieldPath, registry: Registry) -> list[Profile]:
    listed = written.profiles or (schema.Profile(),)
    for index, profile in enumerate(listed):
        at = path / index / "schedulerName"
        if profile.scheduler_name is not None:
            # Events carry the name as their reportingController, which has this form.
            check_qualified_name(profile.scheduler_name, at)
        elif len(listed) > 1:
            at.refuse("is required when there are several profiles")
    path.refuse_repeats(profile.scheduler_name for profile in listed)
    return [
        resolve_profile(profile, path / index, registry) for index, profile in enumerate(listed)
    ]


def _serve(profiles: list[Profile], names: Sequence[str], path: FieldPath) -> tuple[Profile, ...]:
    """Apply `--scheduler-name`, which renames a lone profile and chooses among several."""
    for name in names:
        check_qualified_name(name, FieldPath(_NAME_FLAG))
    if len(profiles) == 1:
        own = profiles[0].scheduler_name
        if own and names and own not in names:
            (path / 0 / "schedulerName").notice(
                f"{quoted(own)} is not served: {_NAME_FLAG} renames it to {', '.join(names)}"
            )
        served = dict.fromkeys(names or [own or DEFAULT_NAME])
        return tuple(replace(profiles[0], scheduler_name=name) for name in served)
    known = [profile.scheduler_name for profile in profiles]
    for name in names:
        if name not in known:
            path.refuse(
                f"{_NAME_FLAG} {name} is none of {', '.join(known)}.{did_you_mean(name, known)}"
            )
    for index, name in enumerate(known):
        if names and name not in names:
            (path / index).notice(f"{quoted(name)} is not served: {_NAME_FLAG} does not name it")
    return tuple(profile for profile in profiles if not names or profile.scheduler_name in names)


def _guard_default_scheduler(
    profiles: tuple[Profile, ...], election: LeaderElection, take_over: bool, path: FieldPath
) -> None:
    """Keep a file that was written for kube-scheduler from displacing it by accident."""
    serves = any(profile.scheduler_name == _UPSTREAM_NAME for profile in profiles)
    holds = election.enabled and election.lease_name == _UPSTREAM_LEASE
    lease = path / "leaderElection" / "resourceName"
    if serves and not take_over:
        path.refuse(
            f'the name "{_UPSTREAM_NAME}" belongs to kube-scheduler, and the two would compete '
            f"for its pods; choose another with {_NAME_FLAG}, or pass {_TAKE_OVER_FLAG}"
        )
    if holds and not take_over:
        lease.refuse(
            f'the Lease "{_UPSTREAM_LEASE}" belongs to kube-scheduler, which stops while Berth '
            f"holds it; choose another name, or pass {_TAKE_OVER_FLAG}"
        )
    if serves and not (holds and election.lease_namespace == "kube-system"):
        path.notice(
            f"Berth serves {_UPSTREAM_NAME} without holding the Lease kube-system/"
            f"{_UPSTREAM_LEASE}, so kube-scheduler must not be running"
        )
    if take_over and not serves:
        path.notice(
            f"despite {_TAKE_OVER_FLAG}, no profile is named {_UPSTREAM_NAME}, so Berth leaves "
            f"those pods alone; add {_NAME_FLAG} {_UPSTREAM_NAME}"
        )


def _connection(written: schema.ClientConnection, path: FieldPath) -> ClientConnection:
    # client-go too takes a negative rate for no limit.
    qps = written.qps if written.qps > 0 else None
    if written.burst and qps is None:
        (path / "burst").notice("has no effect without a positive qps")
    for field, media_type in (
        ("contentType", written.content_type),
        ("acceptContentTypes", written.accept_content_types),
    ):
        if media_type not in ("", "application/json"):
            (path / field).notice("has no effect: Berth speaks JSON")
    return ClientConnection(written.kubeconfig, qps, written.burst or ClientConnection().burst)


def _notice_tuning(written: schema.Configuration, path: FieldPath) -> None:
    scopes: list[tuple[FieldPath, schema.Configuration | schema.Profile]] = [(path, written)]
    scopes += [(path / "profiles" / i, profile) for i, profile in enumerate(written.profiles)]
    for at, scope in scopes:
        if scope.percentage_of_nodes_to_score not in (None, 0, 100):
            (at / "percentageOfNodesToScore").notice("has no effect: Berth scores every node")
    for field, asked, reason in (
        ("parallelism", written.parallelism, "a plugin sees all nodes at once"),
        ("enableProfiling", written.enable_profiling, "Berth serves no pprof"),
        ("enableContentionProfiling", written.enable_contention_profiling, "Berth serves no pprof"),
        ("delayCacheUntilActive", written.delay_cache_until_active, "caches fill at start"),
    ):
        if asked:
            (path / field).notice(f"has no effect: {reason}")
