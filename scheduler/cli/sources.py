"""Where a command's cluster and configuration come from."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from scheduler.advice.snapshot import Snapshot
from scheduler.advice.view import Policy, Progress, quietly
from scheduler.model.config.load import load_configuration


@dataclass(frozen=True)
class Source:
    snapshot: Snapshot
    policy: Policy
    #: The context's, or `default`.
    namespace: str
    live: bool
    #: The words that a printed command starts with, so that it reaches the same cluster.
    kubectl: tuple[str, ...]
    #: The scheduler names known to exist, each with whether it runs. None if that is not known.
    schedulers: dict[str, bool] | None
    #: Why the answer may be wrong, a sentence each.
    warnings: tuple[str, ...] = ()


def open_cluster(
    cluster_files: Sequence[Path] | None,
    kubeconfig: Path | None,
    context: str | None,
    config: Path | None,
    progress: Progress = quietly,
) -> Source:
    """Read the files if there are any, or else the live cluster. Raises `UserError`."""
    policy = Policy(
        load_configuration(config, dry_run=True), str(config or "defaults"), bool(config)
    )
    if cluster_files:
        from scheduler.advice.manifests.files import read_cluster

        snapshot, namespace = read_cluster(cluster_files, progress), "default"
    else:
        from scheduler.kube.credentials import load_credentials
        from scheduler.kube.listing import list_cluster

        credentials = load_credentials(kubeconfig, context)
        snapshot, namespace = list_cluster(credentials, progress), credentials.namespace
    return Source(
        snapshot, policy, namespace, not cluster_files, _kubectl(kubeconfig, context), None
    )


def _kubectl(kubeconfig: Path | None, context: str | None) -> tuple[str, ...]:
    return (
        "kubectl",
        *(("--kubeconfig", str(kubeconfig.expanduser())) if kubeconfig else ()),
        *(("--context", context) if context else ()),
    )
