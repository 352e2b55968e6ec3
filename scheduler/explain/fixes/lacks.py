"""What a well-spelt pod asks for that no node has, in words."""

from difflib import get_close_matches

from scheduler.diagnosis.quantities import spell_amount
from scheduler.explain.fixes.case import Case
from scheduler.model.pod import PodSpec
from scheduler.model.resources import is_extended
from scheduler.model.selectors import Requirement, Selector, all_of
from scheduler.model.words import some_of, spell_requirement
from scheduler.state.vectors import Mask

_MOST_COMPARED = 200


def wanted_by(spec: PodSpec) -> frozenset[Requirement]:
    """Return what a pod requires of a node's labels. Of several terms, the first will do."""
    terms = spec.node_affinity.required or ()
    return all_of([spec.node_selector, *(term.labels for term in terms[:1])]).requirements


def what_is_lacking(case: Case, usable: Mask) -> tuple[str, str]:
    """Return sentences that say what no node has, and what a new node would need.

    `usable` are the nodes that the pod selects and tolerates, none of which is large enough.
    """
    nodes, spec = case.cluster.nodes, case.pod.spec
    if not len(nodes):
        return "The cluster has no nodes.", ""
    wanted = sorted(wanted_by(spec), key=spell_requirement)
    labels = [] if usable.any() else list(map(spell_requirement, wanted))
    sentences = []
    if not nodes.selected_by(spec).any():
        sentences = [_no_label(case, each) for each in wanted if not _is_met(case, each)]
        if not sentences:
            together = f"has {' and '.join(labels)} together" if len(labels) > 1 else ""
            sentences = [f"No node {together or 'meets its node affinity'}."]
    elif not usable.any():
        sentences = ["The pod tolerates no node that it selects."]
    among = usable if usable.any() else nodes.present
    amounts = []
    for name, amount in spec.requests.actual:
        column = case.cluster.resources[name]
        if (most := column.allocatable[among].max()) < amount:
            amounts.append(asked := f"{spell_amount(name, amount)} {name}")
            which = "No node that the pod can use"
            if (largest := column.allocatable[nodes.present].max()) < amount:
                which, most = "No node", largest
            if is_extended(name) and not column.nodes:
                why = "if one has the hardware, its device plugin is not offering it"
                sentences.append(f"No node has {name}; {why}.")
            elif most:
                sentences.append(f"{which} has {asked}; the most is {spell_amount(name, most)}.")
            else:
                sentences.append(f"{which} has {name}.")
    if not sentences:
        amounts = [f"{spell_amount(name, n)} {name}" for name, n in spec.requests.actual]
        sentences = [f"No node that the pod can use has {' and '.join(amounts)} together."]
    return " ".join(sentences), " and ".join([*labels, *amounts])


def _is_met(case: Case, requirement: Requirement) -> bool:
    return bool(case.cluster.nodes.matching(Selector(frozenset([requirement]))).any())


def _no_label(case: Case, requirement: Requirement) -> str:
    """With the values that nodes do have, the most alike first."""
    values = sorted(each or '""' for each in case.setting.node_labels.get(requirement.key, ()))
    alike = get_close_matches(min(requirement.values, default=""), values[:_MOST_COMPARED])
    others = f"; nodes have {some_of(dict.fromkeys([*alike, *values]))}" if values else ""
    return f"No node has {spell_requirement(requirement)}{others}."
