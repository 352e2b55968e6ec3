"""Seeded, valid Kubernetes manifests: a cluster that keeps changing, pods for it, and profiles.

    world = World(random.Random(seed))
    world.populate()          # changes that build the first cluster
    world.churn()             # the changes of one more thing that happens to it
    world.pod("berth")        # a pod that waits to be scheduled

`StatefulWorld` is a second mode: a full cluster with volumes, priorities and disruption budgets.
`DeviceWorld` is a third: devices, and pods that claim them.

Nothing here talks to an API server. A `Change` can be sent to one, or decoded as it is.
"""

from testkit.generate.changes import Change, Manifest
from testkit.generate.device_world import DeviceWorld
from testkit.generate.profiles import configuration
from testkit.generate.stateful import StatefulWorld
from testkit.generate.world import World

__all__ = ["Change", "DeviceWorld", "Manifest", "StatefulWorld", "World", "configuration"]
