"""Finds the installed Berths by the configuration that the chart puts on their pods."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from scheduler.config.load import parse_configuration
from scheduler.config.registry import Registry
from scheduler.framework.configuration import Configuration
from scheduler.framework.plugin import Profile
from scheduler.model.documents import parse_documents
from scheduler.model.errors import UserError
from scheduler.snapshot.leases import Lease
from scheduler.snapshot.objects import Json, Manifest, Snapshot
from scheduler.snapshot.values import dig
from scheduler.snapshot.view import Policy

DEFAULT_SCHEDULER = "default-scheduler"
#: The label by which the webhook gives a namespace's pods to a profile. Its value is one scheduler
#: name, so no two releases ever claim the same pod.
ROUTE_TO = "berth/route-to"
#: The label that, with the value "false", exempts a pod from that.
OPT_OUT = "berth/route"

_CONFIG = "berth/config"
#: In a pruned pod or template, which has no arguments: those of them that bear on advice.
_FLAGS = "berth/flags"
_NAME = "--scheduler-name="
_TAKE_OVER = "--take-over-default-scheduler"
_DRY_RUN = "--dry-run"
_NO_ELECTION = "--no-leader-elect"
_MARK = f'"{_CONFIG}"'.encode()
_RELEASE = "app.kubernetes.io/instance"
#: A kubelet cuts a pod's name to this for its host name.
_HOST_NAME = 63


class Release(NamedTuple):
    """One installation of Berth in the cluster, with its configuration."""

    #: The pod or Deployment whose configuration was taken.
    origin: Manifest
    configuration: Configuration
    dry_run: bool
    #: Whether that is a Ready pod.
    ready: bool
    #: The plugins that it names and that cannot be loaded here, by name, each with why.
    missing_plugins: Mapping[str, str]


class _Replica(NamedTuple):
    """A pod or Deployment that carries a release's configuration."""

    manifest: Manifest
    #: The pod, or the Deployment's template.
    pod: Json
    leads: bool

    @property
    def ready(self) -> bool:
        conditions = dig(self.pod, "status", "conditions") or ()
        return any((c.get("type"), c.get("status")) == ("Ready", "True") for c in conditions)

    @property
    def authority(self) -> tuple[bool, bool, bool, str]:
        """A key that is highest for the one to believe. With no pod Ready, the Deployment."""
        created = self.pod["metadata"].get("creationTimestamp") or ""
        return self.leads, self.ready, self.manifest.kind == "Deployment", created


def may_be_berth(data: bytes) -> bool:
    """Return whether an object's JSON may hold Berth's configuration, without decoding it."""
    return _MARK in data


def with_flags_of(whole: bytes | msgspec.Raw, pruned: bytes) -> bytes:
    """Return the pruned object with Berth's flags from the whole one, in an annotation."""
    document = msgspec.json.decode(pruned)
    annotations = _annotations(_pod_in(document))
    if _CONFIG in annotations and (flags := _flags(_pod_in(msgspec.json.decode(whole)))):
        annotations[_FLAGS] = " ".join(flags)
    return msgspec.json.encode(document)


def find_releases(snapshot: Snapshot, leases: Iterable[Lease]) -> tuple[list[Release], list[str]]:
    """Return the releases, running ones first, and warnings of unusable configurations."""
    found: list[tuple[_Replica, Release]] = []
    warnings = []
    for replicas in _replicas_by_release(snapshot, leases):
        problems = []
        for replica in sorted(replicas, key=lambda r: r.authority, reverse=True):
            try:
                found.append((replica, _release(replica)))
                break
            except UserError as error:
                problems.append(f"ignoring the configuration of {replica.manifest.ref}: {error}")
        warnings += problems[:1]

    def precedence(pair: tuple[_Replica, Release]) -> tuple[object, ...]:
        replica, release = pair
        # Anyone who may create a pod may give it the annotation, but few may in kube-system.
        elsewhere = replica.manifest.namespace != "kube-system"
        return release.dry_run, not replica.leads, not replica.ready, elsewhere, release.origin.ref

    return [release for _, release in sorted(found, key=precedence)], warnings


def policy_of(releases: Sequence[Release], leases: Iterable[Lease]) -> Policy:
    """Return a policy that has each scheduler name's profile from the first release serving it."""
    profiles: dict[str, Profile] = {}
    origins = []
    missing: dict[str, Mapping[str, str]] = {}
    for release in releases:
        own = {p.scheduler_name: p for p in release.configuration.profiles}
        if release.dry_run:
            own.pop(DEFAULT_SCHEDULER, None)  # It only shadows kube-scheduler.
        if new := {name: profile for name, profile in own.items() if name not in profiles}:
            profiles |= new
            missing |= dict.fromkeys(new, release.missing_plugins)
            origins.append(f"{release.origin.ref} for {', '.join(new)}")

    default = parse_configuration()
    unseen = {n: None for lease in leases if lease.held for n in lease.serves if n not in profiles}
    if unseen:
        origins.append(f"Berth's defaults for {', '.join(unseen)} (pass --config if it has a file)")
    for name in (*unseen, default.profiles[0].scheduler_name):
        profiles.setdefault(name, replace(default.profiles[0], scheduler_name=name))

    if not origins:
        origins.append("defaults (found no installed Berth to take it from)")
    elif DEFAULT_SCHEDULER not in profiles:
        origins.append("defaults for other schedulers")
    base = releases[0].configuration if releases else default
    return Policy(
        replace(base, profiles=tuple(profiles.values())), "; ".join(origins), False, missing
    )


def _replicas_by_release(snapshot: Snapshot, leases: Iterable[Lease]) -> Iterable[list[_Replica]]:
    leaders = {lease.host for lease in leases if lease.held}
    releases: dict[tuple[str, str], list[_Replica]] = defaultdict(list)
    for each in (*snapshot.of_kind("Pod"), *snapshot.of_kind("Deployment")):
        if may_be_berth(each.data) and _CONFIG in _annotations(pod := _pod_in(each.load())):
            name = dig(pod, "metadata", "labels", _RELEASE) or snapshot.owner_of(each).name
            leads = each.kind == "Pod" and each.name[:_HOST_NAME].rstrip("-.") in leaders
            releases[each.namespace, name].append(_Replica(each, pod, leads))
    return releases.values()


def _release(replica: _Replica) -> Release:
    documents = parse_documents(str(_annotations(replica.pod)[_CONFIG]).encode(), _CONFIG)
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise UserError(f"{_CONFIG} does not hold one configuration")
    flags = _flags(replica.pod)
    # A tenant who could name a plugin here would choose what an administrator lists and shares.
    trusted = replica.manifest.namespace == "kube-system"
    distrust = "" if trusted else "anyone could have named it outside kube-system; pass --config"
    dry_run, registry = _DRY_RUN in flags, Registry(tolerant=True, distrust=distrust)
    configuration = parse_configuration(
        documents[0],
        scheduler_names=[flag.removeprefix(_NAME) for flag in flags if flag.startswith(_NAME)],
        take_over=_TAKE_OVER in flags or dry_run,
        leader_elect=not (_NO_ELECTION in flags or dry_run),
        registry=registry,
    )
    return Release(replica.manifest, configuration, dry_run, replica.ready, registry.missing)


def _pod_in(document: Json) -> Json:
    return dig(document, "spec", "template") or document


def _annotations(pod: Json) -> Json:
    return dig(pod, "metadata", "annotations") or {}


def _flags(pod: Json) -> list[str]:
    """Return the flags of `berth run` that bear on advice, each as one word."""
    words = str(_annotations(pod).get(_FLAGS, "")).split()
    for container in dig(pod, "spec", "containers") or ():
        command = [*(container.get("command") or ()), *(container.get("args") or ())]
        if "run" in command:  # Not a sidecar.
            words += map(str, command)
    words += [f"{_NAME}{value}" for word, value in pairwise(words) if f"{word}=" == _NAME]
    return [w for w in words if w in (_TAKE_OVER, _DRY_RUN, _NO_ELECTION) or w.startswith(_NAME)]
