"""The plugins that a configuration may name."""

from typing import NamedTuple

from scheduler.config import args
from scheduler.model.field_path import Place, quoted
from scheduler.model.suggest import did_you_mean


class Plugin(NamedTuple):
    #: kube-scheduler's extension points, at which a file may enable the plugin.
    points: tuple[str, ...]
    weight: int = 0
    schema: type[args.Args] = args.Args
    #: Whether a profile has the plugin without asking for it.
    default: bool = True
    #: Whether its work is part of the engine, so that it cannot be turned off.
    essential: bool = False
    #: Whether kube-scheduler has it too.
    upstream: bool = True
    #: For a plugin that Berth lacks: what happens instead, whatever the file says.
    instead: str = ""


_FILTER = ("preFilter", "filter")
_SCORE = ("preScore", "score")
_BIND = ("reserve", "preBind")

_CLAIMS = "a pod with resourceClaims stays Pending"

#: In the default order.
PLUGINS = {
    "SchedulingGates": Plugin(("preEnqueue",), essential=True),
    "PrioritySort": Plugin(("queueSort",), essential=True),
    "NodeUnschedulable": Plugin(("filter",)),
    "NodeName": Plugin(("filter",)),
    "TaintToleration": Plugin(("filter", *_SCORE), 3),
    "NodeAffinity": Plugin(_FILTER + _SCORE, 2, args.NodeAffinityArgs),
    "NodePorts": Plugin(_FILTER),
    "NodeResourcesFit": Plugin(_FILTER + _SCORE, 1, args.NodeResourcesFitArgs),
    "VolumeRestrictions": Plugin(_FILTER),
    "NodeVolumeLimits": Plugin(_FILTER),
    "VolumeBinding": Plugin(_FILTER + _SCORE + _BIND, 0, args.VolumeBindingArgs),
    "VolumeZone": Plugin(_FILTER),
    "PodTopologySpread": Plugin(_FILTER + _SCORE, 2, args.PodTopologySpreadArgs),
    "InterPodAffinity": Plugin(_FILTER + _SCORE, 2, args.InterPodAffinityArgs),
    "DynamicResources": Plugin(
        ("preEnqueue", *_FILTER, "postFilter", *_BIND),
        0,
        args.DynamicResourcesArgs,
        instead=_CLAIMS,
    ),
    "DefaultPreemption": Plugin(("preEnqueue", "postFilter"), 0, args.DefaultPreemptionArgs),
    "NodeResourcesBalancedAllocation": Plugin(_SCORE, 1, args.NodeResourcesBalancedAllocationArgs),
    "ImageLocality": Plugin(("score",), 1),
    # A node that will fail the pod is worse than any other, whatever its merits.
    "KubeletRejections": Plugin(("score",), 100, args.KubeletRejectionsArgs, upstream=False),
    "StorageCapacity": Plugin(("score",), 100, upstream=False),
    "AcceleratorPacking": Plugin(("score",), 1, args.AcceleratorPackingArgs, upstream=False),
    "GangScheduling": Plugin(("permit",), 0, args.GangSchedulingArgs, upstream=False),
    "DefaultBinder": Plugin(("bind",), essential=True),
}

#: Plugins that older kube-schedulers had, and what took their place.
REMOVED = {
    "AzureDiskLimits": "NodeVolumeLimits",
    "CinderLimits": "NodeVolumeLimits",
    "EBSLimits": "NodeVolumeLimits",
    "GCEPDLimits": "NodeVolumeLimits",
    "NodeLabel": "NodeAffinity",
    "NodePreferAvoidPods": "TaintToleration",
    "NodeResourcesLeastAllocated": "NodeResourcesFit's scoringStrategy",
    "NodeResourcesMostAllocated": "NodeResourcesFit's scoringStrategy",
    "RequestedToCapacityRatio": "NodeResourcesFit's scoringStrategy",
    "SelectorSpread": "PodTopologySpread",
    "ServiceAffinity": "InterPodAffinity",
}


def look_up(name: str, place: Place) -> Plugin:
    if name in REMOVED:
        place.refuse(f"Kubernetes has removed {name}; use {REMOVED[name]}")
    if name.lower() == "coscheduling":
        place.refuse(
            "Berth cannot run out-of-tree plugins, but gangs are built in. Remove Coscheduling "
            "from each list of plugins, with its queueSort block, whatever was disabled to make "
            "way for it, and its args in pluginConfig. Its permitWaitingTimeSeconds corresponds "
            "to scheduleTimeoutSeconds in the args of GangScheduling"
        )
    if name not in PLUGINS:
        place.refuse(
            f"unknown plugin {quoted(name)}; Berth cannot run out-of-tree plugins."
            + did_you_mean(name, PLUGINS)
        )
    return PLUGINS[name]
