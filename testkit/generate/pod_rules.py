"""What a pod says about other pods: affinity, anti-affinity and topology spread."""

from testkit.generate import vocabulary as v
from testkit.generate.node_rules import PREFERRED, REQUIRED, expression

_NAMESPACE_LABELS = v.NAMESPACE_LABELS | {"kubernetes.io/metadata.name": (tuple(v.NAMESPACES), 1)}


def label_selector(dice, vocabulary):
    """A selector with at least one requirement."""
    shape = dice.weighted({"labels": 5, "expressions": 4, "both": 1})
    selector = {}
    if shape != "expressions":
        keys = dice.some(vocabulary, 1, 2 if dice.chance(0.2) else 1)
        selector["matchLabels"] = {key: dice.pick(vocabulary[key][0]) for key in keys}
    if shape != "labels":
        selector["matchExpressions"] = dice.several(lambda: expression(dice, vocabulary), 2)
    return selector


def pod_affinity(dice, own_labels, required_share):
    """The body of a `podAffinity` or a `podAntiAffinity`."""

    def term():
        return dice.recurring("affinity term", lambda: _term(dice, own_labels))

    def weighted():
        return {"weight": dice.between(1, 100), "podAffinityTerm": term()}

    affinity = {}
    if dice.chance(required_share):
        affinity[REQUIRED] = dice.several(term, 2)
    if not affinity or dice.chance(0.3):
        affinity[PREFERRED] = dice.several(weighted, 3)
    return affinity


def spread_constraints(dice, own_labels):
    def selection():
        if not dice.chance(0.45):
            return _selection(dice, own_labels, ("matchLabelKeys",))
        # minDomains and the inclusion policies matter only once every domain has a match.
        most_pods = {"matchExpressions": [{"key": "app", "operator": "Exists"}]}
        keys = dice.some(("tier", "revision"), 1, 1) if dice.chance(0.3) else []
        return {"labelSelector": most_pods, "matchLabelKeys": keys}

    return [constraint | selection() for constraint in unselective_constraints(dice)]


def unselective_constraints(dice):
    """Spread constraints without selectors, as a profile's defaults are."""

    def slot():
        return dice.weighted(v.TOPOLOGY_KEYS), dice.pick(("ScheduleAnyway", "DoNotSchedule"))

    constraints = []
    for key, action in dict.fromkeys(slot() for _ in range(dice.between(1, 3))):
        skew = dice.weighted({1: 6, 2: 2, 3: 1, 7: 1})
        constraint = {"topologyKey": key, "whenUnsatisfiable": action, "maxSkew": skew}
        if action == "DoNotSchedule" and dice.chance(0.5):
            constraint["minDomains"] = dice.pick((1, 3, 4, 5, 6, 7, 30))
        for policy in ("nodeAffinityPolicy", "nodeTaintsPolicy"):
            if dice.chance(0.5):
                constraint[policy] = dice.pick(("Honor", "Ignore"))
        constraints.append(constraint)
    return constraints


def _term(dice, own_labels):
    term = {"topologyKey": dice.weighted(v.TOPOLOGY_KEYS)}
    term |= _selection(dice, own_labels, ("matchLabelKeys", "mismatchLabelKeys"))
    if dice.chance(0.25):
        term["namespaces"] = dice.some([*v.NAMESPACES, "no-such-namespace"], 1, 2)
    if dice.chance(0.35):
        everywhere = dice.chance(0.2)
        term["namespaceSelector"] = {} if everywhere else _namespace_selector(dice)
    return term


def _selection(dice, own_labels, key_fields):
    """A `labelSelector`, and perhaps some of `key_fields`, which narrow it by the pod's labels."""
    shape = dice.weighted({"own": 8, "any": 9, "empty": 1.5, "null": 1})
    if shape == "null":
        return {}
    if shape == "empty":
        selector = {}
    elif shape == "own" and own_labels:
        selector = {"matchLabels": dict(dice.some(own_labels.items(), 1, 1))}
    else:
        selector = dice.recurring("selector", lambda: label_selector(dice, v.POD_LABELS))
    selection = {"labelSelector": selector}
    # A key may appear in only one place.
    used = [
        *selector.get("matchLabels", ()),
        *(e["key"] for e in selector.get("matchExpressions", ())),
    ]
    for field in key_fields:
        free = [key for key in v.POD_LABELS if key not in used]
        if free and dice.chance(0.2):
            selection[field] = dice.some(free, 1, 2)
            used += selection[field]
    return selection


def _namespace_selector(dice):
    """kube-scheduler misreads one that demands no label, so it demands what all namespaces have."""
    selector = label_selector(dice, _NAMESPACE_LABELS)
    expressions = selector.get("matchExpressions", [])
    if expressions and all(each["operator"] in ("NotIn", "DoesNotExist") for each in expressions):
        expressions.append({"key": "kubernetes.io/metadata.name", "operator": "Exists"})
    return selector
