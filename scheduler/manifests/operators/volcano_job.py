"""What is particular to Volcano's Job, whose controller always makes a PodGroup."""

from scheduler.manifests.operators.gangs import add_gang
from scheduler.manifests.operators.resource import Resource
from scheduler.manifests.operators.roles import Role, Wait
from scheduler.model.conventions import volcano


def complete(resource: Resource) -> None:
    """Give each task the Job's defaults and claims, and make their gang."""
    spec = resource.spec
    for volume in spec.each("volumes"):
        if not volume.text("volumeClaimName"):
            volume.refuse("volumeClaimName", "is not given, so the controller makes the claim")
    claims = dict.fromkeys(volume.text("volumeClaimName") for volume in spec.each("volumes"))
    for index, role in enumerate(resource.roles):
        role.name = role.name or f"default{index}"
        role.labels.update({"volcano.sh/job-name": resource.name, volcano.TASK: role.name})
        role.annotations[volcano.TASK] = role.name
        role.default("schedulerName", spec.text("schedulerName") or volcano.SCHEDULER_NAME)
        role.default("priorityClassName", spec.text("priorityClassName"))
        role.spec["volumes"] = role.fields.get("volumes", list, []) + [
            {"name": f"volcano-claim-{number}", "persistentVolumeClaim": {"claimName": claim}}
            for number, claim in enumerate(claims)
        ]
        if names := role.holder.get("dependsOn.name", list, []):
            any_one = role.holder.text("dependsOn.iteration") == "any"
            role.wait = Wait(list(map(str, names)), "dependsOn", any_one)
    tasks = {role.name: role.holder.count("minAvailable", role.pods) for role in resource.roles}
    terms = {
        "minMember": spec.count("minAvailable", 0) or sum(tasks.values()),
        "minTaskMember": tasks,
        "queue": spec.text("queue"),
        "networkTopology": spec.get("networkTopology", dict, {}),
        "subGroupPolicy": [{"name": role.name} for role in filter(_has_partitions, resource.roles)],
    }
    add_gang(resource, volcano.API_VERSION, resource.name, terms, resource.roles)


def _has_partitions(role: Role) -> bool:
    return role.holder.has("partitionPolicy")
