"""The rule for telling that Volcano's scheduler runs, which then owns its PodGroups and its pods.

Its pods give it away, since it need not hold a Lease. Anyone can put its label on a pod, so only
those count that are in a namespace which the configuration lists.
"""

from scheduler.framework.configuration import Configuration
from scheduler.model.conventions.volcano import SCHEDULER_NAME
from scheduler.model.pod import Pod

#: The value of the label `app` on the pods of Volcano's scheduler.
APP = "volcano-scheduler"


def has_volcanos_label(pod: Pod) -> bool:
    """Return whether a pod has the label of Volcano's scheduler, in whatever namespace."""
    return pod.labels.get("app") == APP


def is_volcanos_scheduler(pod: Pod, configuration: Configuration) -> bool:
    """Return whether a pod that has not finished shows that Volcano runs."""
    return has_volcanos_label(pod) and pod.namespace in configuration.volcano_namespaces


def serves_volcanos_name(configuration: Configuration) -> bool:
    """Return whether a profile has the scheduler name that Volcano's pods have."""
    return any(profile.scheduler_name == SCHEDULER_NAME for profile in configuration.profiles)
