"""Where a command's cluster and configuration come from."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from scheduler.config.load import load_configuration
from scheduler.framework.configuration import Configuration
from scheduler.manifests.custom import Remarks
from scheduler.manifests.files import read_cluster
from scheduler.manifests.volcano_controller import asks_for_volcanos_gang
from scheduler.manifests.workloads import makes_pods, template_of
from scheduler.model.annotations import LISTED_ANNOTATIONS
from scheduler.model.conventions import volcano
from scheduler.model.unknown_fields import UNKNOWN_FIELDS
from scheduler.snapshot.completeness import OUTDATED, describe_unreadable, knows_teams, read_note
from scheduler.snapshot.installed import find_releases, policy_of
from scheduler.snapshot.leases import read_leases
from scheduler.snapshot.objects import Json, Manifest, Snapshot
from scheduler.snapshot.plugin_objects import add_objects, undecodable, without_input
from scheduler.snapshot.running_volcano import stand_aside
from scheduler.snapshot.schedulers import find_schedulers
from scheduler.snapshot.values import dig
from scheduler.snapshot.view import Policy, Progress, no_progress

_LEFT_OUT = "the scheduler {} may decide otherwise, since its plugin {} is left out: {}"


class OpenedCluster(NamedTuple):
    """The cluster that a command answers about, with the configuration that judges its pods."""

    snapshot: Snapshot
    policy: Policy
    #: The context's, or `default`.
    namespace: str
    #: The words that a printed command starts with, so that it reaches the same cluster.
    kubectl: tuple[str, ...]
    #: The scheduler names known to exist, each with whether it runs. None if that is not known.
    schedulers: dict[str, bool] | None
    #: Why the answer may be wrong, a sentence each.
    warnings: tuple[str, ...] = ()
    #: The objects in the cluster's files whose kinds Berth does not read.
    others: Sequence[Json] = ()


def open_cluster(
    cluster_files: Sequence[Path] | None,
    kubeconfig: Path | None,
    context: str | None,
    config: Path | None,
    progress: Progress = no_progress,
) -> OpenedCluster:
    """Return the cluster in the files, or with none the live one. Raises `UserError`."""
    # First, so that a mistake in it does not cost a long read. A dry run may have any name.
    given = load_configuration(config, dry_run=True) if config else None
    remarks = Remarks()
    if cluster_files:
        snapshot, namespace, now = read_cluster(cluster_files, progress, remarks), "default", None
        read_note(snapshot)
        remarks.warnings += [OUTDATED] * snapshot.outdated
        if kubeconfig or context:
            remarks.warnings.append(
                "With --cluster, no server is contacted and no kubeconfig is read: "
                "--kubeconfig and --context only go into the commands that are printed."
            )
    else:
        # Taken first: a Lease grows no older while the pods are being listed.
        now = time.time()
        snapshot, namespace = _read_live(kubeconfig, context, progress, given)
    leases = read_leases(snapshot, now)
    releases, unusable = find_releases(snapshot, leases)
    policy = Policy(given, str(config), True) if given else policy_of(releases, leases)
    configuration, watched = policy.configuration, policy.configuration.third_party_kinds
    if cluster_files:
        add_objects(snapshot, remarks.others, watched, namespace)
    elif not given and (watched or LISTED_ANNOTATIONS):
        # Only the first listing has told which plugins run, and so what not to prune.
        snapshot, _ = _read_live(kubeconfig, context, progress, configuration)
    lacking = without_input(snapshot, configuration.plugins)
    missing = {
        each.scheduler_name: {p.name: lacking[p.name] for p in each.plugins if p.name in lacking}
        | dict(policy.missing_plugins.get(each.scheduler_name, {}))
        for each in configuration.profiles
    }
    configuration = configuration.without(lacking).for_release(snapshot.minor)
    policy = policy._replace(
        configuration=configuration, missing_plugins=missing, knows_teams=knows_teams(snapshot)
    )
    UNKNOWN_FIELDS.follow(configuration.features)
    policy = stand_aside(snapshot, policy)
    kubectl = (
        "kubectl",
        *(("--kubeconfig", str(kubeconfig.expanduser())) if kubeconfig else ()),
        *(("--context", context) if context else ()),
    )
    schedulers = find_schedulers(snapshot, leases, releases)
    if schedulers is not None and policy.running_volcano:
        schedulers[volcano.SCHEDULER_NAME] = True
    warnings = (
        *remarks.warnings,
        *(() if given else unusable),
        *describe_unreadable(snapshot),
        *(_LEFT_OUT.format(name, *each) for name in missing for each in missing[name].items()),
        *undecodable(snapshot, watched),
    )
    return OpenedCluster(snapshot, policy, namespace, kubectl, schedulers, warnings, remarks.others)


def serving_volcano(source: OpenedCluster, manifests: Sequence[Manifest]) -> OpenedCluster:
    """Return the cluster as if Berth served the name `volcano`, where the files have such gangs.

    Any scheduler of that name starts a gang whole, so its pods must not be judged one by one.
    """
    policy, name = source.policy, volcano.SCHEDULER_NAME
    templates = (template_of(each) for each in manifests if makes_pods(each.ref))
    if policy.covers(name) or not any(
        dig(each, "spec", "schedulerName") == name and asks_for_volcanos_gang(each)
        for each in templates
    ):
        return source
    profiles = policy.configuration.profiles
    configuration = replace(
        policy.configuration, profiles=(*profiles, replace(profiles[0], scheduler_name=name))
    )
    missing = {
        **policy.missing_plugins,
        name: policy.missing_plugins.get(profiles[0].scheduler_name, {}),
    }
    warning = (
        f'No Berth was found that serves the scheduler name "{name}". Its gangs are judged as if '
        "one did. Volcano's own scheduler has queues and tiers that Berth does not read."
    )
    if policy.running_volcano:
        warning = f'Volcano runs, but the gangs of "{name}" are judged as Berth would place them.'
    return source._replace(
        policy=policy._replace(configuration=configuration, missing_plugins=missing),
        warnings=(*source.warnings, warning),
    )


def _read_live(
    kubeconfig: Path | None,
    context: str | None,
    progress: Progress,
    configuration: Configuration | None,
) -> tuple[Snapshot, str]:
    # These take longer to import than a small file takes to explain.
    from scheduler.kube.client.credentials import load_credentials
    from scheduler.snapshot.listing import list_cluster

    credentials = load_credentials(kubeconfig, context)
    watched = tuple(configuration.third_party_kinds) if configuration else ()
    return list_cluster(credentials, progress, watched), credentials.namespace
