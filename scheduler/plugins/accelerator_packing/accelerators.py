"""Which of the cluster's resources are accelerators."""

from fnmatch import fnmatchcase
from functools import lru_cache

from scheduler.framework.configuration import Profile
from scheduler.state.cluster import Cluster
from scheduler.state.vectors import Vector


def accelerator_kinds(profile: Profile, cluster: Cluster) -> list[str]:
    """The names of the profile's accelerators that some node offers."""
    return [
        name
        for name in sorted(cluster.resources.names)
        if is_accelerator(name, profile.accelerators)
    ]


def accelerators_held(profile: Profile, cluster: Cluster) -> Vector | None:
    """By slot, how many accelerators of all kinds each pod holds. None if no node has any."""
    columns = [cluster.pods.columns.requests(kind) for kind in accelerator_kinds(profile, cluster)]
    return sum(columns[1:], columns[0]) if columns else None


@lru_cache(maxsize=1024)
def is_accelerator(name: str, patterns: tuple[str, ...]) -> bool:
    """`patterns` are a profile's `accelerators`."""
    return any(fnmatchcase(name, pattern) for pattern in patterns)
