"""Selectors, as they stand in a sentence."""

from scheduler.model.selectors import NOTHING, Requirement, Selector, Topology
from scheduler.model.words import spell_requirement


def spell_wish(requirement: Requirement) -> str:
    """To follow "wants" or "with"."""
    words = {"Exists": "a label", "DoesNotExist": "no label"}.get(requirement.operator)
    return f"{words} {requirement.key}" if words else spell_requirement(requirement)


def spell_selector(selector: Selector) -> str:
    if selector.requirements >= NOTHING.requirements:
        return "a null labelSelector"
    return " and ".join(sorted(map(spell_wish, selector.requirements))) or "any labels"


def spell_topology(topology: Topology) -> str:
    return " or ".join(spell_selector(each) for each in topology if each != NOTHING) or "no node"
