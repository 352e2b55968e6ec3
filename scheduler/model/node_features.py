"""The features that a node's kubelet must declare before it can run a pod."""

from scheduler.model import wire

RESTART_ALL = "RestartAllContainersOnContainerExits"
HOST_NETWORK_USERS = "UserNamespacesHostNetworkSupport"
BIND_MOUNT_OPTIONS = "VolumeBindMountOptions"

#: For messages: what in a pod calls for each.
NEEDED_FOR = {
    RESTART_ALL: "the action RestartAllContainers",
    HOST_NETWORK_USERS: "hostNetwork with hostUsers: false",
    BIND_MOUNT_OPTIONS: "bindMountOptions",
}


def features_needed(spec: wire.PodSpec) -> tuple[str, ...]:
    """Return the names that a pod needs in a node's `status.declaredFeatures`, sorted."""
    needed = {HOST_NETWORK_USERS} if spec.host_network and spec.host_users is False else set()
    containers = spec.init_containers + spec.containers
    for container in containers:
        for rule in container.restart_policy_rules:
            if rule.action == "RestartAllContainers":
                needed.add(RESTART_ALL)
    for mounting in containers + spec.ephemeral_containers:
        for mount in mounting.volume_mounts:
            if mount.bind_mount_options:
                needed.add(BIND_MOUNT_OPTIONS)
    return tuple(sorted(needed)) if needed else ()
