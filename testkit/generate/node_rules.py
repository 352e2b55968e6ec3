"""What a pod says about nodes: tolerations, node selectors and node affinity."""

from testkit.generate import vocabulary as v

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def tolerations(dice):
    return dice.recurring("tolerations", lambda: dice.several(lambda: _toleration(dice), 4))


def node_selector(dice):
    keys = dice.some(v.NODE_LABELS, 1, 2 if dice.chance(0.2) else 1)
    return {key: dice.pick(v.NODE_LABELS[key][0]) for key in keys}


def node_affinity(dice, node_names):
    """`node_names` are those that `matchFields` may name."""

    def required():
        by_name = dice.chance(0.2)
        return dice.several(lambda: _term(dice, node_names, by_name), 4 if by_name else 3)

    def preference():
        term = _term(dice, node_names, by_name=dice.chance(0.1))
        if dice.chance(0.015):
            # The API server checks label values in required terms only.
            term = {"matchExpressions": [{"key": "disk", "operator": "In", "values": ["a b"]}]}
        return {"weight": dice.between(1, 100), "preference": term}

    parts = dice.weighted({(REQUIRED,): 2, (PREFERRED,): 3, (REQUIRED, PREFERRED): 2})
    affinity = {}
    if REQUIRED in parts:
        affinity[REQUIRED] = {"nodeSelectorTerms": dice.recurring("node terms", required)}
    if PREFERRED in parts:
        affinity[PREFERRED] = dice.recurring("preferences", lambda: dice.several(preference, 5))
    return affinity


def expression(dice, vocabulary, keys=None):
    """A requirement on one label, of the kinds that node and label selectors share."""
    key = dice.pick(keys or vocabulary)
    operator = dice.weighted({"In": 5, "NotIn": 3, "Exists": 2, "DoesNotExist": 1})
    if operator in ("Exists", "DoesNotExist"):
        return {"key": key, "operator": operator}
    return {"key": key, "operator": operator, "values": dice.some(vocabulary[key][0], 1, 3)}


def _toleration(dice):
    shape = dice.weighted({"value": 5, "key": 5, "any key": 1.5, "cordon": 1.5})
    if shape == "cordon":
        toleration = {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}
    elif shape == "any key":
        toleration = {"operator": "Exists"}
    elif shape == "key":
        toleration = {"key": dice.pick(v.TAINT_KEYS), "operator": "Exists"}
    else:
        toleration = {"key": dice.pick(v.TAINT_KEYS), "value": dice.pick(v.TAINT_VALUES)}
        if dice.chance(0.5):
            toleration["operator"] = "Equal"
    if dice.chance(0.55):
        toleration["effect"] = dice.weighted(v.TAINT_EFFECTS)
        if toleration["effect"] == "NoExecute" and dice.chance(0.5):
            toleration["tolerationSeconds"] = dice.pick((0, 300))
    return toleration


def _term(dice, node_names, by_name):
    def field(operator):
        name = dice.pick([*node_names, "no-such-node"])
        return {"key": "metadata.name", "operator": operator, "values": [name]}

    if dice.chance(0.04):
        return {}
    term = {}
    if by_name:
        # Two names in one term contradict each other.
        term["matchFields"] = [field("In") for _ in range(2 if dice.chance(0.35) else 1)]
    if dice.chance(0.1):
        term.setdefault("matchFields", []).append(field("NotIn"))
    if not term or dice.chance(0.3):
        term["matchExpressions"] = dice.several(lambda: _node_expression(dice), 2)
    return term


def _node_expression(dice):
    if not dice.chance(0.25):
        return expression(dice, v.NODE_LABELS)
    # The API server accepts a bound that is no int64. The scheduler cannot parse it.
    bound = dice.weighted({"1": 6, "2": 6, "3": 6, "04": 6, "x": 1, "9223372036854775808": 0.5})
    return {"key": v.GENERATION, "operator": dice.pick(("Gt", "Lt")), "values": [bound]}
