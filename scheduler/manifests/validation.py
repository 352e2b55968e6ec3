"""The API server's rules for objects, as far as they concern scheduling."""

import re
from collections.abc import Iterable, Iterator

from scheduler.manifests.classes import SYSTEM_PRIORITIES
from scheduler.manifests.label_keys import PREFERRED, REQUIRED
from scheduler.manifests.requirements import (
    amounts_of,
    containers_peak,
    is_exact,
    is_huge_pages,
    may_be_pod_level,
    spell_milli,
)
from scheduler.manifests.workloads import selector_of
from scheduler.model.field_path import quoted
from scheduler.model.quantity import parse_milli
from scheduler.model.resources import CPU, EPHEMERAL_STORAGE, MEMORY, is_extended
from scheduler.model.suggest import did_you_mean
from scheduler.model.syntax import (
    is_label_value,
    is_namespace_name,
    is_object_name,
    is_qualified_name,
)
from scheduler.model.taints import COMPARISONS, is_comparable
from scheduler.snapshot.kinds import TEMPLATE_PATHS
from scheduler.snapshot.objects import Json
from scheduler.snapshot.values import dig

_HIGHEST_PRIORITY = 1_000_000_000
_FREELY_NAMED = ("CSIDriver", "PodDisruptionBudget")
_LIMIT_TYPES = ("Container", "Pod", "PersistentVolumeClaim")
_STANDARD = (CPU, MEMORY, EPHEMERAL_STORAGE)
#: A path _within the value that was judged, and what is wrong there.
Problems = Iterator[tuple[str, str]]

_WORD_RULE = 'up to 63 letters, digits, "-", "_" and ".", with a letter or digit at each end'


def object_problems(document: Json) -> Problems:
    """Yield what the API server would refuse in an object that has passed `check_fields`."""
    kind, metadata, spec = document["kind"], document["metadata"], document.get("spec", {})
    yield from _name(kind, metadata["name"])
    if "namespace" in metadata:
        yield from _name_problems("metadata.namespace", metadata["namespace"], dots=False)
    yield from _label_problems("metadata.labels", metadata.get("labels"))
    match kind:
        case "Pod":
            yield from _within("spec", _pod_problems(spec))
        case "CronJob":
            job = dig(spec, "jobTemplate", "spec") or {}
            yield from _within("spec.jobTemplate.spec", _workload("Job", job))
        case _ if kind in TEMPLATE_PATHS:
            yield from _within("spec", _workload(kind, spec))
        case "Node":
            yield from _node(document)
        case "PodDisruptionBudget":
            yield from _within("spec", _budget(spec))
        case "PersistentVolumeClaim":
            yield from _within("spec", _claim_problems(spec))
        case "PersistentVolume" if (required := dig(spec, "nodeAffinity", "required")) is not None:
            yield from _within("spec.nodeAffinity.required", _node_selector_problems(required))
        case "LimitRange":
            yield from _within("spec", _limit_range(spec))
        case "RuntimeClass":
            yield from _within("scheduling", _placement_problems(document.get("scheduling", {})))
        case "PriorityClass" if metadata["name"] not in SYSTEM_PRIORITIES:
            if metadata["name"].startswith("system-"):
                yield "metadata.name", 'names that begin with "system-" are reserved'
            if document.get("value", 0) > _HIGHEST_PRIORITY:
                yield "value", f"must be at most {_HIGHEST_PRIORITY:,}"


def _name(kind: str, name: str) -> Problems:
    if kind not in _FREELY_NAMED or not name:
        yield from _name_problems("metadata.name", name, dots=kind != "Namespace")
    elif name in (".", "..") or "/" in name or "%" in name:
        yield "metadata.name", f"{quoted(name)} is not a valid name: it must fit in a URL's path"


def _limit_range(spec: Json) -> Problems:
    for at, item in _entries(spec, "limits"):
        # One with a domain, such as openshift.io/Image, is for another admission plugin.
        if "/" not in (type_ := item["type"]) and type_ not in _LIMIT_TYPES:
            meant = did_you_mean(type_[:80], _LIMIT_TYPES)
            yield f"{at}.type", f"{quoted(type_)} is not one of {', '.join(_LIMIT_TYPES)}.{meant}"


def _workload(kind: str, spec: Json) -> Problems:
    for field in ("replicas", "parallelism", "completions"):
        if spec.get(field, 0) < 0:
            yield field, "must not be negative"
    if (dig(spec, "ordinals", "start") or 0) < 0:
        yield "ordinals.start", "must not be negative"
    pod = dig(spec, "template", "spec")
    if pod is None:
        yield "template.spec", "is required"
        return
    labels = dig(spec, "template", "metadata", "labels") or {}
    yield from _label_problems("template.metadata.labels", labels)
    yield from _within("template.spec", _spec_problems(pod))
    allowed = ("Never", "OnFailure") if kind == "Job" else ("Always",)
    if pod.get("restartPolicy", "Always") not in allowed:
        yield "template.spec.restartPolicy", f"must be {' or '.join(allowed)} in a {kind}"
    if kind != "Job" or spec.get("manualSelector"):
        yield from _selector(kind, spec.get("selector"), labels)
    indexed = spec.get("completionMode") == "Indexed"
    if indexed and "parallelism" in spec and "completions" not in spec:
        yield "completions", "is required in an Indexed Job"
    for at, claim in _entries(spec, "volumeClaimTemplates"):
        yield from _name_problems(f"{at}.metadata.name", dig(claim, "metadata", "name") or "")
        yield from _within(f"{at}.spec", _claim_problems(claim.get("spec", {})))


def _selector(kind: str, selector: Json | None, labels: Json) -> Problems:
    if kind == "ReplicationController":
        selector = {"matchLabels": selector or labels}
    if not selector or not any(selector.values()):
        yield "selector", "is required"
        return
    yield from _selector_problems("selector", selector)
    if not selector_of(selector).matches(labels):
        yield "selector", "does not match the labels of the template"


def _node(node: Json) -> Problems:
    seen: dict[object, str] = {}
    for at, taint in _entries(node.get("spec", {}), "taints"):
        yield from _key_problems(f"spec.{at}.key", taint["key"])
        yield from _value_problems(f"spec.{at}.value", taint.get("value", ""))
        pair = taint["key"], taint["effect"]
        if seen.setdefault(pair, at) != at:
            yield f"spec.{at}", f"has the same key and effect as {seen[pair]}"
    for field in ("capacity", "allocatable"):
        for name, quantity in (dig(node, "status", field) or {}).items():
            if parse_milli(quantity) < 0:
                yield f"status.{field}.{name}", "must not be negative"


def _budget(spec: Json) -> Problems:
    yield from _selector_problems("selector", spec.get("selector"))
    if "minAvailable" in spec and "maxUnavailable" in spec:
        yield "", "minAvailable and maxUnavailable cannot both be set"
    for field in ("minAvailable", "maxUnavailable"):
        value = spec.get(field, 0)
        if value < 0 if isinstance(value, int) else not re.fullmatch("0*(100|[0-9]{1,2})%", value):
            yield field, "must be a number of pods, without quotes, or a percentage up to 100%"


def _spec_problems(spec: Json) -> Problems:
    """Yield the problems of a pod's spec that are problems in a template too."""
    if not spec.get("containers"):
        yield "containers", "needs at least one container"
    names: dict[str, str] = {}
    for at, container in (*_entries(spec, "containers"), *_entries(spec, "initContainers")):
        name = container.get("name", "")
        yield from _name_problems(f"{at}.name", name, dots=False)
        if names.setdefault(name, at) != at:
            yield f"{at}.name", f"{quoted(name)} is also the name of {names[name]}"
        yield from _within(f"{at}.resources", _resources(container))
    if spec.get("resources"):
        yield from _within("resources", _resources(spec))
        yield from _pod_level(spec)
    yield from _ports(spec)
    yield from _gates(spec)
    yield from _volumes(spec)
    yield from _placement_problems(spec)


def _pod_problems(spec: Json) -> Problems:
    yield from _spec_problems(spec)
    if spec.get("schedulingGates") and spec.get("nodeName"):
        yield "nodeName", "cannot be set while there are schedulingGates"


def admitted_problems(spec: Json) -> Problems:
    """Yield the problems of a pod's spec once LimitRanges have added their defaults."""
    yield from _pod_problems(spec)
    for at, holder in (
        ("", spec),
        *_entries(spec, "containers"),
        *_entries(spec, "initContainers"),
    ):
        named = amounts_of(holder, "requests").keys() | amounts_of(holder, "limits").keys()
        if any(map(is_huge_pages, named)) and not named & {CPU, MEMORY}:
            yield f"{at}.resources".lstrip("."), "huge pages need cpu or memory beside them"


def _claim_problems(spec: Json) -> Problems:
    if not spec.get("accessModes"):
        yield "accessModes", "needs at least one mode"
    if amounts_of(spec, "requests").get("storage", 0) <= 0:
        yield "resources.requests.storage", "is required, and must be above zero"


def _resources(holder: Json) -> Problems:
    requests, limits = amounts_of(holder, "requests"), amounts_of(holder, "limits")
    for side, amounts in (("limits", limits), ("requests", requests)):
        for name, amount in amounts.items():
            yield from _amount(f"{side}.{name[:80]}", name, amount)
    for name, request in requests.items():
        exact = is_exact(name)
        if name not in limits:
            if exact:
                yield f"limits.{name}", "is required, and must equal the request"
        elif request > limits[name] or (exact and request != limits[name]):
            relation = "must equal" if exact else "is above"
            limit = spell_milli(limits[name])
            yield f"requests.{name}", f"{spell_milli(request)} {relation} the limit of {limit}"


def _amount(path: str, name: str, amount: int) -> Problems:
    if "/" in name:
        yield from _key_problems(path, name)
    elif name not in _STANDARD and not is_huge_pages(name):
        rule = " Others have a domain, as nvidia.com/gpu does."
        advice = did_you_mean(name[:80], _STANDARD) or rule
        yield path, f"is not {', '.join(_STANDARD)} or hugepages-SIZE.{advice}"
    if amount < 0:
        yield path, "must not be negative"
    if amount % 1000 and is_extended(name):
        yield path, "must be a whole number"


def _pod_level(spec: Json) -> Problems:
    requests, limits = amounts_of(spec, "requests"), amounts_of(spec, "limits")
    for side, amounts in (("limits", limits), ("requests", requests)):
        for name in amounts:
            if not may_be_pod_level(name):
                yield f"resources.{side}.{name}", "can be set on a container, but not on the pod"
    for name, needed in containers_peak(spec, "requests").items():
        if requests.get(name, needed) < needed:
            yield f"resources.requests.{name}", f"is below the containers' {spell_milli(needed)}"
    for at, container in _entries(spec, "containers"):
        for name, limit in amounts_of(container, "limits").items():
            if limit > limits.get(name, limit):
                yield f"{at}.resources.limits.{name}", "is above the pod's limit"


def _ports(spec: Json) -> Problems:
    taken: dict[object, str] = {}
    for field in ("containers", "initContainers"):
        for holder, container in _entries(spec, field):
            # Init containers run in turn, so each has the ports to itself.
            taken = taken if field == "containers" else {}
            for at, port in _entries(container, "ports"):
                own, host = port.get("containerPort") or 0, port.get("hostPort") or 0
                if not 0 < own < 65536:
                    yield f"{holder}.{at}.containerPort", "must be from 1 to 65535"
                path = f"{holder}.{at}.hostPort"
                if not 0 <= host < 65536:
                    yield path, "must be from 1 to 65535"
                if spec.get("hostNetwork") and field == "containers" and host not in (0, own):
                    yield path, "must equal containerPort under hostNetwork"
                key = host, port.get("protocol") or "TCP", port.get("hostIP") or ""
                if host and taken.setdefault(key, path) != path:
                    yield path, f"{host} is taken by {taken[key]}"


def _gates(spec: Json) -> Problems:
    seen: dict[str, str] = {}
    for at, gate in _entries(spec, "schedulingGates"):
        name = gate.get("name", "")
        yield from _key_problems(f"{at}.name", name)
        if seen.setdefault(name, at) != at:
            yield f"{at}.name", f"repeats {seen[name]}"


def _volumes(spec: Json) -> Problems:
    for at, volume in _entries(spec, "volumes"):
        # The API server drops an image volume unseen while that feature is off.
        if "image" not in volume:
            yield from _name_problems(f"{at}.name", volume.get("name", ""), dots=False)
        if claim := dig(volume, "ephemeral", "volumeClaimTemplate", "spec"):
            yield from _within(f"{at}.ephemeral.volumeClaimTemplate.spec", _claim_problems(claim))


def _placement_problems(spec: Json) -> Problems:
    """Yield those of the selectors, tolerations and spread of a pod or a RuntimeClass."""
    yield from _label_problems("nodeSelector", spec.get("nodeSelector"))
    for at, toleration in _entries(spec, "tolerations"):
        yield from _within(at, _toleration(toleration))
    for side, rules in (spec.get("affinity") or {}).items():
        if rules and side in ("nodeAffinity", "podAffinity", "podAntiAffinity"):
            judge = _node_affinity if side == "nodeAffinity" else _pod_affinity
            yield from _within(f"affinity.{side}", judge(rules))
    seen: dict[object, str] = {}
    for at, constraint in _entries(spec, "topologySpreadConstraints"):
        yield from _within(at, _spread(constraint))
        pair = constraint.get("topologyKey"), constraint.get("whenUnsatisfiable")
        if seen.setdefault(pair, at) != at:
            yield at, f"has the same topologyKey and whenUnsatisfiable as {seen[pair]}"


def _node_selector_problems(selector: Json) -> Problems:
    if not selector.get("nodeSelectorTerms"):
        yield "nodeSelectorTerms", "needs at least one term"
    for at, term in _entries(selector, "nodeSelectorTerms"):
        yield from _within(at, _node_term(term, any_values=False))


def _toleration(toleration: Json) -> Problems:
    operator, value = toleration.get("operator") or "Equal", toleration.get("value") or ""
    if key := toleration.get("key"):
        yield from _key_problems("key", key)
    elif operator != "Exists":
        yield "key", "is required, unless the operator is Exists"
    if operator == "Exists" and value:
        yield "value", "operator Exists takes no value; remove it, or use Equal"
    if operator == "Equal":
        yield from _value_problems("value", value)
    if operator in COMPARISONS and not is_comparable(value):
        yield "value", f"operator {operator} needs a 64-bit integer with no leading zero"
    if toleration.get("tolerationSeconds") is not None and toleration.get("effect") != "NoExecute":
        yield "effect", "must be NoExecute where tolerationSeconds is set"


def _node_affinity(rules: Json) -> Problems:
    if rules.get(REQUIRED) is not None:
        yield from _within(REQUIRED, _node_selector_problems(rules[REQUIRED]))
    for at, preferred in _entries(rules, PREFERRED):
        yield from _within(at, _weight(preferred))
        term = preferred.get("preference") or {}
        yield from _within(f"{at}.preference", _node_term(term, any_values=True))


def _node_term(term: Json, *, any_values: bool) -> Problems:
    for at, expression in _entries(term, "matchExpressions"):
        yield from _within(at, _expression_problems(expression, any_values=any_values))
    for at, field in _entries(term, "matchFields"):
        if field.get("key") != "metadata.name":
            yield f"{at}.key", "must be metadata.name; labels go under matchExpressions"
        if field.get("operator") not in ("In", "NotIn"):
            yield f"{at}.operator", "must be In or NotIn"
        if len(field.get("values") or ()) != 1:
            yield f"{at}.values", "needs exactly one value"
        else:
            yield from _name_problems(f"{at}.values[0]", field["values"][0])


def _weight(preferred: Json) -> Problems:
    if not 1 <= preferred.get("weight", 0) <= 100:
        yield "weight", "must be from 1 to 100"


def _pod_affinity(rules: Json) -> Problems:
    for at, term in _entries(rules, REQUIRED):
        yield from _within(at, _pod_term(term))
    for at, preferred in _entries(rules, PREFERRED):
        yield from _within(at, _weight(preferred))
        yield from _within(
            f"{at}.podAffinityTerm", _pod_term(preferred.get("podAffinityTerm") or {})
        )


def _pod_term(term: Json) -> Problems:
    yield from _key_problems("topologyKey", term.get("topologyKey", ""))
    yield from _selector_problems("namespaceSelector", term.get("namespaceSelector"))
    for index, namespace in enumerate(term.get("namespaces") or ()):
        yield from _name_problems(f"namespaces[{index}]", namespace, dots=False)
    yield from _chosen_pods(term)


def _spread(constraint: Json) -> Problems:
    if constraint.get("maxSkew", 0) < 1:
        yield "maxSkew", "must be at least 1"
    if (domains := constraint.get("minDomains")) is not None:
        if domains < 1:
            yield "minDomains", "must be at least 1"
        if constraint.get("whenUnsatisfiable") != "DoNotSchedule":
            yield "minDomains", "needs whenUnsatisfiable: DoNotSchedule"
    yield from _chosen_pods(constraint)


def _chosen_pods(term: Json) -> Problems:
    selector = term.get("labelSelector")
    yield from _selector_problems("labelSelector", selector)
    for field in ("matchLabelKeys", "mismatchLabelKeys"):
        for index, key in enumerate(term.get(field) or ()):
            yield from _key_problems(f"{field}[{index}]", key)
            if selector is None:
                yield field, "needs a labelSelector"
    for index, key in enumerate(term.get("matchLabelKeys") or ()):
        if key in (term.get("mismatchLabelKeys") or ()):
            yield f"matchLabelKeys[{index}]", f"{quoted(key)} is in mismatchLabelKeys too"
        # One use is the API server's own, from the merge.
        if _uses(selector or {}, key) > 1:
            yield f"matchLabelKeys[{index}]", f"{quoted(key)} is in the labelSelector too"


def _uses(selector: Json, key: str) -> int:
    in_expressions = sum(e.get("key") == key for e in selector.get("matchExpressions") or ())
    return in_expressions + (key in (selector.get("matchLabels") or {}))


def _within(path: str, problems: Problems) -> Problems:
    for inner, problem in problems:
        yield f"{path}.{inner}" if inner and inner[0] != "[" else path + inner, problem


def _entries(holder: Json, field: str) -> Iterable[tuple[str, Json]]:
    """Return the entries of a list, each with its path."""
    return [(f"{field}[{index}]", entry) for index, entry in enumerate(holder.get(field) or ())]


def _name_problems(path: str, name: str, *, dots: bool = True) -> Problems:
    if not (is_object_name(name) if dots else is_namespace_name(name)):
        rule = 'up to 253 lower-case letters, digits, "-" and "."'
        rule = rule if dots else 'up to 63 lower-case letters, digits and "-"'
        yield path, f"{quoted(name)} is not a valid name: {rule}" if name else "is required"


def _key_problems(path: str, key: str) -> Problems:
    if not is_qualified_name(key):
        rule = f'an optional domain and "/", then {_WORD_RULE}'
        yield path, f"{quoted(key)} is not a valid key: {rule}"


def _value_problems(path: str, value: str) -> Problems:
    if not is_label_value(value):
        yield path, f"{quoted(value)} is not a valid label value: {_WORD_RULE}"


def _label_problems(path: str, labels: Json | None) -> Problems:
    for key, value in (labels or {}).items():
        yield from _key_problems(path, key)
        yield from _value_problems(f"{path}.{key}", value)


def _expression_problems(expression: Json, *, any_values: bool = False) -> Problems:
    """Yield the problems of a selector's expression. An operator of a later version passes."""
    operator, values = expression.get("operator"), expression.get("values") or ()
    yield from _key_problems("key", expression.get("key", ""))
    if operator in ("In", "NotIn") and not values:
        yield "values", f"operator {operator} needs at least one value"
    if operator in ("Exists", "DoesNotExist") and values:
        yield "values", f"operator {operator} takes no values"
    if operator in ("Gt", "Lt") and len(values) != 1:
        yield "values", f"operator {operator} needs exactly one value"
    for index, value in enumerate(() if any_values else values):
        yield from _value_problems(f"values[{index}]", value)


def _selector_problems(path: str, selector: Json | None) -> Problems:
    if selector:
        yield from _label_problems(f"{path}.matchLabels", selector.get("matchLabels"))
        for at, expression in _entries(selector, "matchExpressions"):
            yield from _within(f"{path}.{at}", _expression_problems(expression))
