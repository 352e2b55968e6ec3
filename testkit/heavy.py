"""Pods whose rules are many, or all different. Each builder takes a serial number."""

from testkit import manifests as m

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def term(*expressions, topology=m.HOSTNAME):
    return {"labelSelector": {"matchExpressions": list(expressions)}, "topologyKey": topology}


def many_terms(serial, count=500, **fields):
    """No two terms are alike, and each matches every pod that has an `app` label."""
    terms = (
        term(m.expression("app", "Exists"), m.expression("id", "NotIn", f"{serial}-{n}"))
        for n in range(count)
    )
    preferred = [{"weight": 1, "podAffinityTerm": each} for each in terms]
    return m.pod(f"many-{serial}", affinity={"podAntiAffinity": {_PREFERRED: preferred}}, **fields)


def many_keys(serial, count=500, **fields):
    """Each term has a topology key of its own."""
    terms = [term(m.expression("app", "Exists"), topology=f"k{serial}-{n}") for n in range(count)]
    return m.pod(f"keys-{serial}", affinity={"podAntiAffinity": {_REQUIRED: terms}}, **fields)


def many_lists(serial, count=500, **fields):
    """Each term lists namespaces of its own, so that no two can be summed as one."""
    terms = (
        term(m.expression("app", "Exists")) | {"namespaces": ["default", f"n{serial}-{n}"]}
        for n in range(count)
    )
    preferred = [{"weight": 1, "podAffinityTerm": each} for each in terms]
    return m.pod(f"lists-{serial}", affinity={"podAntiAffinity": {_PREFERRED: preferred}}, **fields)


def exclusive(serial, **fields):
    """It shares its node with no other job's pod, as JobSet's exclusive placement asks."""
    others = term(m.expression("job", "Exists"), m.expression("job", "NotIn", str(serial)))
    affinity = {"podAntiAffinity": {_REQUIRED: [others]}}
    return m.pod(f"job-{serial}", labels={"job": str(serial)}, affinity=affinity, **fields)


def aloof(serial, **fields):
    """It would rather be away from all pods but its own, by a label that they lack."""
    others = term(m.expression("tenant", "NotIn", str(serial)))
    affinity = {"podAntiAffinity": {_PREFERRED: [{"weight": 1, "podAffinityTerm": others}]}}
    return m.pod(f"aloof-{serial}", labels={"tenant": str(serial)}, affinity=affinity, **fields)


def lonely(serial, **fields):
    """It waits for a pod of its own that never comes."""
    return m.pod(f"lonely-{serial}", affinity=m.pod_affinity({"friend": str(serial)}), **fields)


def homeless(serial, **fields):
    """It waits for a node of its own that never comes."""
    return m.pod(f"homeless-{serial}", nodeSelector={"home": str(serial)}, **fields)


def oversized(serial, **fields):
    return m.pod(f"oversized-{serial}", cpu=str(1000 + serial), **fields)
