"""Configuration files for the tests, written in YAML's flow style to fit on a line."""

HEADER = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"
ESSENTIAL = "{name: SchedulingGates}, {name: PrioritySort}, {name: DefaultBinder}"


def top(fields):
    return f"{HEADER}{fields}\n"


def profile(fields):
    return top(f"profiles: [{{schedulerName: berth, {fields}}}]")


def plugins(points):
    return profile(f"plugins: {{{points}}}")


def args(plugin, fields):
    return profile(f"pluginConfig: [{{name: {plugin}, args: {{{fields}}}}}]")


def election(fields):
    return top(f"leaderElection: {{{fields}}}")


def strategy(fields):
    return args("NodeResourcesFit", f"scoringStrategy: {{{fields}}}")


def shape(points, kind="RequestedToCapacityRatio"):
    return strategy(f"type: {kind}, requestedToCapacityRatio: {{shape: [{points}]}}")


def constraints(*each):
    listed = ", ".join(f"{{{fields}}}" for fields in each)
    return args("PodTopologySpread", f"defaultingType: List, defaultConstraints: [{listed}]")


def required_term(fields):
    selector = f"{{nodeSelectorTerms: [{{{fields}}}]}}"
    affinity = f"requiredDuringSchedulingIgnoredDuringExecution: {selector}"
    return args("NodeAffinity", f"addedAffinity: {{{affinity}}}")


def preferred_term(fields):
    affinity = f"preferredDuringSchedulingIgnoredDuringExecution: [{{{fields}}}]"
    return args("NodeAffinity", f"addedAffinity: {{{affinity}}}")
