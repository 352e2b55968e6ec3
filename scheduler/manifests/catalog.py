"""The kinds that are kept from a file."""

from scheduler.snapshot.kinds import LISTED

API_VERSIONS = {name: kind.api_version for name, kind in LISTED.items()}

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
