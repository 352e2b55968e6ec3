"""A KubeSchedulerConfiguration whose profiles use every setting that bears on a decision."""

from testkit.generate import node_rules, pod_rules
from testkit.generate import vocabulary as v
from testkit.generate.dice import Dice

_FILTERS = (
    "NodeUnschedulable",
    "NodeName",
    "TaintToleration",
    "NodeAffinity",
    "NodePorts",
    "NodeResourcesFit",
    "PodTopologySpread",
    "InterPodAffinity",
)
_SCORERS = (
    "TaintToleration",
    "NodeAffinity",
    "NodeResourcesFit",
    "PodTopologySpread",
    "InterPodAffinity",
    "NodeResourcesBalancedAllocation",
    "ImageLocality",
)
_OTHER_RESOURCES = (v.STORAGE, v.GPU, v.FPGA, v.HUGEPAGES, v.BATTERY, "pods", "example.com/unused")


def configuration(rng, rounds=1):
    """The profile `berth` has the defaults. Each round adds one profile for every variation.

    Such a profile has its own variation for certain, and each of the others by chance.
    """
    dice = Dice(rng)
    profiles = [{"schedulerName": "berth"}]
    for number in range(rounds):
        for own in _VARIATIONS:
            profile = _Profile()
            for variation in [*(x for x in _VARIATIONS if x is not own and dice.chance(0.15)), own]:
                variation(dice, profile)
            name = f"{own.__name__.strip('_').replace('_', '-')}-{number}"
            profiles.append(profile.manifest(name))
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": profiles,
    }


class _Profile:
    def __init__(self):
        self.plugins = {}
        self.args = {}

    def configure(self, plugin, **args):
        self.args.setdefault(plugin, {}).update(args)

    def still_enabled(self, plugins):
        """One that is disabled everywhere cannot come back at one point: it needs its Pre step."""
        disabled = self.plugins.get("multiPoint", {}).get("disabled", ())
        return [name for name in plugins if {"name": name} not in disabled]

    def manifest(self, name):
        config = [{"name": plugin, "args": args} for plugin, args in self.args.items()]
        return {"schedulerName": name, "plugins": self.plugins, "pluginConfig": config}


def _strategy(dice, profile, kind, **settings):
    if dice.chance(0.8):
        names = dice.some(("cpu", "memory"), 1, 2) + dice.some(_OTHER_RESOURCES, 0, 4)
        settings["resources"] = [{"name": n, "weight": dice.pick((1, 2, 5, 100))} for n in names]
    profile.configure("NodeResourcesFit", scoringStrategy={"type": kind, **settings})


def _least_allocated(dice, profile):
    _strategy(dice, profile, "LeastAllocated")


def _most_allocated(dice, profile):
    _strategy(dice, profile, "MostAllocated")


def _capacity_ratio(dice, profile):
    points = sorted(dice.some((0, 7, 20, 33, 50, 85, 100), 2, 5))
    shape = [{"utilization": x, "score": dice.pick((0, 0, 1, 3, 7, 10))} for x in points]
    _strategy(dice, profile, "RequestedToCapacityRatio", requestedToCapacityRatio={"shape": shape})


def _ignored_resources(dice, profile):
    # Only extended resources can be ignored. The others are named to show that.
    profile.configure(
        "NodeResourcesFit",
        ignoredResources=[v.GPU, *dice.some((v.FPGA, v.HUGEPAGES, v.BATTERY, "cpu"), 1, 3)],
    )


def _ignored_groups(dice, profile):
    groups = dice.some(("example.com", "nvidia.com", "kubernetes.io"), 2, 3)
    profile.configure("NodeResourcesFit", ignoredResourceGroups=groups)


def _wider_balance(dice, profile):
    names = ["cpu", "memory", v.STORAGE, *dice.some(_OTHER_RESOURCES[1:], 0, 3)]
    resources = [{"name": name, "weight": 1} for name in dice.some(names, 3, len(names))]
    profile.configure("NodeResourcesBalancedAllocation", resources=resources)


def _added_affinity(dice, profile):
    def term():
        return {"matchExpressions": [node_rules.expression(dice, v.NODE_LABELS)]}

    in_some_zones = {"key": v.ZONE, "operator": "NotIn", "values": dice.some("abc", 1, 2)}
    terms = [{"matchExpressions": [in_some_zones]}, *([term()] if dice.chance(0.3) else [])]
    affinity = {node_rules.REQUIRED: {"nodeSelectorTerms": terms}}
    if dice.chance(0.7):
        affinity[node_rules.PREFERRED] = dice.several(
            lambda: {"weight": dice.between(1, 100), "preference": term()}, 3
        )
    profile.configure("NodeAffinity", addedAffinity=affinity)


def _listed_spread(dice, profile):
    constraints = [] if dice.chance(0.1) else pod_rules.unselective_constraints(dice)
    profile.configure("PodTopologySpread", defaultingType="List", defaultConstraints=constraints)


def _hard_affinity_weight(dice, profile):
    profile.configure("InterPodAffinity", hardPodAffinityWeight=dice.pick((0, 10, 100)))


def _own_preferences_only(dice, profile):
    profile.configure("InterPodAffinity", ignorePreferredTermsOfExistingPods=True)


def _weights(dice, profile):
    point = profile.plugins.setdefault(dice.pick(("multiPoint", "score")), {})
    names = dice.some(profile.still_enabled(_SCORERS), 2, 5)
    point["enabled"] = [{"name": name, "weight": dice.between(0, 9)} for name in names]


def _disabled(dice, profile):
    disabled = {
        "multiPoint": dice.some(dict.fromkeys(_FILTERS + _SCORERS), 1, 2),
        "filter": dice.some(_FILTERS, 0, 1),
        "score": dice.some(_SCORERS, 0, 2),
    }
    # Left on, NodeAffinity's Pre steps would still have an effect in kube-scheduler, not in Berth.
    for early, point in (("preFilter", "filter"), ("preScore", "score")):
        disabled[early] = [name for name in disabled[point] if name == "NodeAffinity"]
    for point, names in disabled.items():
        profile.plugins[point] = {"disabled": [{"name": name} for name in names]}


def _reordered(dice, profile):
    first = dice.some(profile.still_enabled(_FILTERS), 3, len(_FILTERS))
    profile.plugins.setdefault("filter", {})["enabled"] = [{"name": name} for name in first]


_VARIATIONS = (
    _least_allocated,
    _most_allocated,
    _capacity_ratio,
    _ignored_resources,
    _ignored_groups,
    _wider_balance,
    _added_affinity,
    _listed_spread,
    _hard_affinity_weight,
    _own_preferences_only,
    _weights,
    _disabled,
    _reordered,
)
