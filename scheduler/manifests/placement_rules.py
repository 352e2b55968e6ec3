"""The API server's rules for tolerations, affinity and topology spread."""

from scheduler.manifests.label_keys import PREFERRED, REQUIRED
from scheduler.manifests.names import (
    Problems,
    entries,
    expression_problems,
    key_problems,
    label_problems,
    name_problems,
    selector_problems,
    value_problems,
    within,
)
from scheduler.model.field_path import quoted
from scheduler.snapshot.objects import Json


def placement_problems(spec: Json) -> Problems:
    """Of a pod's spec, or of a RuntimeClass's `scheduling`."""
    yield from label_problems("nodeSelector", spec.get("nodeSelector"))
    for at, toleration in entries(spec, "tolerations"):
        yield from within(at, _toleration(toleration))
    for side, rules in (spec.get("affinity") or {}).items():
        if rules and side in ("nodeAffinity", "podAffinity", "podAntiAffinity"):
            judge = _node_affinity if side == "nodeAffinity" else _pod_affinity
            yield from within(f"affinity.{side}", judge(rules))
    seen: dict[object, str] = {}
    for at, constraint in entries(spec, "topologySpreadConstraints"):
        yield from within(at, _spread(constraint))
        pair = constraint.get("topologyKey"), constraint.get("whenUnsatisfiable")
        if seen.setdefault(pair, at) != at:
            yield at, f"has the same topologyKey and whenUnsatisfiable as {seen[pair]}"


def node_selector_problems(selector: Json) -> Problems:
    if not selector.get("nodeSelectorTerms"):
        yield "nodeSelectorTerms", "needs at least one term"
    for at, term in entries(selector, "nodeSelectorTerms"):
        yield from within(at, _node_term(term, any_values=False))


def _toleration(toleration: Json) -> Problems:
    operator, value = toleration.get("operator") or "Equal", toleration.get("value") or ""
    if key := toleration.get("key"):
        yield from key_problems("key", key)
    elif operator != "Exists":
        yield "key", "is required, unless the operator is Exists"
    if operator == "Exists" and value:
        yield "value", "operator Exists takes no value; remove it, or use Equal"
    if operator == "Equal":
        yield from value_problems("value", value)
    if toleration.get("tolerationSeconds") is not None and toleration.get("effect") != "NoExecute":
        yield "effect", "must be NoExecute where tolerationSeconds is set"


def _node_affinity(rules: Json) -> Problems:
    if rules.get(REQUIRED) is not None:
        yield from within(REQUIRED, node_selector_problems(rules[REQUIRED]))
    for at, wish in entries(rules, PREFERRED):
        yield from within(at, _weight(wish))
        term = wish.get("preference") or {}
        yield from within(f"{at}.preference", _node_term(term, any_values=True))


def _node_term(term: Json, *, any_values: bool) -> Problems:
    for at, expression in entries(term, "matchExpressions"):
        yield from within(at, expression_problems(expression, any_values=any_values))
    for at, field in entries(term, "matchFields"):
        if field.get("key") != "metadata.name":
            yield f"{at}.key", "must be metadata.name; labels go under matchExpressions"
        if field.get("operator") not in ("In", "NotIn"):
            yield f"{at}.operator", "must be In or NotIn"
        if len(field.get("values") or ()) != 1:
            yield f"{at}.values", "needs exactly one value"
        else:
            yield from name_problems(f"{at}.values[0]", field["values"][0])


def _weight(wish: Json) -> Problems:
    if not 1 <= wish.get("weight", 0) <= 100:
        yield "weight", "must be from 1 to 100"


def _pod_affinity(rules: Json) -> Problems:
    for at, term in entries(rules, REQUIRED):
        yield from within(at, _pod_term(term))
    for at, wish in entries(rules, PREFERRED):
        yield from within(at, _weight(wish))
        yield from within(f"{at}.podAffinityTerm", _pod_term(wish.get("podAffinityTerm") or {}))


def _pod_term(term: Json) -> Problems:
    yield from key_problems("topologyKey", term.get("topologyKey", ""))
    yield from selector_problems("namespaceSelector", term.get("namespaceSelector"))
    for index, namespace in enumerate(term.get("namespaces") or ()):
        yield from name_problems(f"namespaces[{index}]", namespace, dots=False)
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
    yield from selector_problems("labelSelector", selector)
    for field in ("matchLabelKeys", "mismatchLabelKeys"):
        for index, key in enumerate(term.get(field) or ()):
            yield from key_problems(f"{field}[{index}]", key)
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
