"""What an API server checks and fills in of a PodGroup, and the one that a Job is given."""

from collections.abc import Collection

from scheduler.manifests.classes import SYSTEM_PRIORITIES
from scheduler.manifests.validation import Problems
from scheduler.model.conventions import native
from scheduler.model.field_path import quoted
from scheduler.model.kinds import NATIVE_GROUP, POD_GROUP, VOLCANO_GROUP
from scheduler.model.syntax import is_object_name, is_qualified_name
from scheduler.snapshot.kinds import PODS_AND_WORKLOADS, TEMPLATE_PATHS
from scheduler.snapshot.objects import Json, Manifest, Snapshot, kind_of
from scheduler.snapshot.values import copied, dig, reference_to


def gang_problems(document: Json) -> Problems:
    """Yield what an API server would refuse in a PodGroup, or in a workload's fields for one."""
    kind, spec = kind_of(document), document.get("spec", {})
    if kind == POD_GROUP.key and spec.get("minMember", 1) < 1:
        yield "spec.minMember", "must be at least 1"
    elif kind == VOLCANO_GROUP.key and spec.get("minMember", 0) < 0:
        yield "spec.minMember", "must not be negative"
    elif kind == NATIVE_GROUP.key:
        if "schedulingPolicy" not in spec:
            yield "spec.schedulingPolicy", "is required"
        elif spec["schedulingPolicy"].get("gang") == {}:
            yield "spec.schedulingPolicy.gang.minCount", "is required"
        yield from _native_problems(spec, "spec")
    elif kind in PODS_AND_WORKLOADS:
        template = TEMPLATE_PATHS.get(kind, ())
        if terms := dig(document, *template[:-1], "scheduling"):
            yield from _native_problems(terms, ".".join((*template[:-1], "scheduling")))
        if (group := dig(document, *template, "spec", "schedulingGroup")) is not None:
            at = ".".join((*template, "spec.schedulingGroup.podGroupName"))
            if not is_object_name(name := group.get("podGroupName", "")):
                yield at, f"{quoted(name)} is not a valid name" if name else "is required"


def _native_problems(terms: Json, at: str) -> Problems:
    for field, choices in (
        ("schedulingPolicy", "basic and gang"),
        ("disruptionMode", "single and all"),
    ):
        if type(terms.get(field)) is dict and len(terms[field]) != 1:
            yield f"{at}.{field}", f"needs exactly one of {choices}"
    if (count := dig(terms, "schedulingPolicy", "gang", "minCount")) is not None and count < 1:
        yield f"{at}.schedulingPolicy.gang.minCount", "must be at least 1"
    rules, at = dig(terms, "schedulingConstraints", "topology"), f"{at}.schedulingConstraints"
    if rules and len(rules) > 1:
        yield f"{at}.topology", "must have at most one key"
    elif rules and not is_qualified_name(key := rules[0]["key"]):
        yield f"{at}.topology[0].key", f"{quoted(key)} is not the key of a label"


def with_priorities(manifests: Collection[Manifest], cluster: Snapshot) -> list[Manifest]:
    """Return the objects, with each native PodGroup given the priority of its PriorityClass.

    The class may be among the objects, or in the cluster. An unknown one gives no priority.
    """
    if all(each.kind != NATIVE_GROUP.key for each in manifests):
        return list(manifests)
    given = (each for each in manifests if each.kind == "PriorityClass")
    classes = {each.name: each.load() for each in (*cluster.of_kind("PriorityClass"), *given)}
    values = {name: each.get("value", 0) for name, each in classes.items()} | SYSTEM_PRIORITIES
    usual = min((values[n] for n, each in classes.items() if each.get("globalDefault")), default=0)

    def admitted(manifest: Manifest) -> Manifest:
        group = manifest.load()
        spec = group["spec"]
        if name := spec.get("priorityClassName"):
            priority = values.get(name)
        else:
            # In 1.36 only a feature gate gives a group a priority.
            priority = usual if group["apiVersion"] == native.API_VERSION else None
        if priority is not None:
            spec.setdefault("priority", priority)
        return Manifest.of(group, manifest.source)

    return [admitted(each) if each.kind == NATIVE_GROUP.key else each for each in manifests]


def pod_group_of_job(job: Json, cluster: Snapshot) -> Manifest:
    """Return the native PodGroup of a stored Job that has `spec.scheduling`."""
    metadata, terms = job["metadata"], copied(job["spec"]["scheduling"])
    policy = terms.setdefault("schedulingPolicy", {"basic": {}})
    if "gang" in policy:
        policy["gang"].setdefault("minCount", job["spec"].get("parallelism", 1))
    namespace, name = metadata["namespace"], metadata["name"]
    owned = (
        g for g in cluster.of_kind(NATIVE_GROUP.key) if g.controller == ("Job", namespace, name)
    )
    own = {
        "name": next((group.name for group in owned), name),
        "namespace": namespace,
        "ownerReferences": [reference_to(job)],
    }
    header = {"apiVersion": native.API_VERSION, "kind": NATIVE_GROUP.name}
    return Manifest.of(header | {"metadata": own, "spec": terms})
