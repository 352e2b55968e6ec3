"""What is particular to Argo's Rollout, which is judged as a Deployment."""

from collections.abc import Iterator
from copy import deepcopy

from scheduler.manifests.label_keys import REQUIRED
from scheduler.manifests.operators.resource import Resource, Workload
from scheduler.snapshot.objects import Json
from scheduler.snapshot.values import stable_letters


def check(resource: Resource) -> None:
    """Give up on a Rollout whose pods no Deployment can stand for."""
    resource.spec.refuse_set("workloadRef", "its pods are described elsewhere")
    for name in ("canary", "blueGreen"):
        rules = resource.spec.at(f"strategy.{name}.antiAffinity")
        if REQUIRED in rules.values:
            rules.refuse(REQUIRED, "it depends on the revision that is running")


def complete(resource: Resource) -> None:
    """Add the revision's label, which takes part in `matchLabelKeys`."""
    revision = stable_letters(repr(resource.spec.values["template"]), 10)
    resource.roles[0].labels["rollouts-pod-template-hash"] = revision


def deployment(resource: Resource) -> Iterator[Workload]:
    """Yield the Deployment that surges as far as the Rollout does."""
    spec, [role] = resource.spec, resource.roles
    own: Json = {"selector": deepcopy(spec.get("selector", dict)), "template": role.template}
    if spec.has("replicas"):
        own["replicas"] = role.pods
    canary = spec.at("strategy.canary").values
    limits = {key: canary[key] for key in ("maxSurge", "maxUnavailable") if key in canary}
    if "blueGreen" in spec.at("strategy").values or canary.get("trafficRouting"):
        limits = {"maxSurge": "100%", "maxUnavailable": 0}
    own["strategy"] = {"rollingUpdate": limits}
    yield Workload("Deployment", resource.name, own, stands_in=True)
