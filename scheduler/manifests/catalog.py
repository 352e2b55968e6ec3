"""The kinds that are kept from a file."""

from scheduler.snapshot.kinds import LISTED

#: By `Kind.key`, the newest version that is read.
API_VERSIONS = {name: kind.api_version for name, kind in LISTED.items()}
KIND_NAMES = tuple(dict.fromkeys(kind.name for kind in LISTED.values()))

#: The rest of the oldest groups. These hardly ever gain a kind, so any other is a mistake.
OTHER_KINDS = {
    "v1": (
        *("Binding", "ComponentStatus", "ConfigMap", "Endpoints", "Event", "PodTemplate"),
        "Secret",
    ),
    "apps/v1": ("ControllerRevision",),
    "batch/v1": (),
}

CLUSTER_SCOPED = frozenset(name for name, kind in LISTED.items() if not kind.namespaced)
