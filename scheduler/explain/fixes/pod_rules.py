"""Changes to required pod affinity and anti-affinity."""

from collections.abc import Iterator

import msgspec

from scheduler.diagnosis.typos import keys_for, typos_for
from scheduler.explain.fixes.change import Change, Cost, appending, in_turn, items, replacing
from scheduler.explain.fixes.context import Candidate
from scheduler.explain.fixes.spelling import corrections, spell
from scheduler.model import wire
from scheduler.model.affinity import AffinityTerm
from scheduler.model.node import HOSTNAME, ZONE
from scheduler.plugins.inter_pod_affinity import (
    AntiAffinity,
    ExistingAntiAffinity,
    UnmetAffinity,
)
from scheduler.snapshot.objects import Json, Ref
from scheduler.state.label_index import PodQuery

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_NEAR = ("affinity", "podAffinity", _REQUIRED)
_APART = ("affinity", "podAntiAffinity", _REQUIRED)
_MOST_TERMS = 8


def propose(candidate: Candidate) -> Iterator[Change]:
    """Yield changes that correct or relax the pod's required affinity and anti-affinity."""
    if not candidate.rejected_for(UnmetAffinity, AntiAffinity, ExistingAntiAffinity).any():
        return
    for term in items(candidate.spec, _NEAR)[:_MOST_TERMS]:
        yield from _change_affinity(candidate, term)
    for term in items(candidate.spec, _APART)[:_MOST_TERMS]:
        what = f"anti-affinity to {_whom(term)} over {term['topologyKey']}"
        yield _preferring(_APART, term, what, Cost.RELAX)
        if term["topologyKey"] != HOSTNAME:
            edit = replacing(_APART, term, term | {"topologyKey": HOSTNAME})
            yield Change(f"narrow the {what} to {HOSTNAME}", Cost.DROP, edit)


def _change_affinity(candidate: Candidate, term: Json) -> Iterator[Change]:
    key, what = term["topologyKey"], f"affinity to {_whom(term)}"

    def changed(summary: str, cost: float, **fields: object) -> Change:
        return Change(summary, cost, replacing(_NEAR, term, term | fields))

    known = candidate.context.node_labels
    for guess in keys_for(key, known):
        summary = f"correct the pod affinity's topologyKey {key} to {guess}"
        yield changed(summary, Cost.TYPO, topologyKey=guess)
    pods = candidate.cluster.pods
    parsed = AffinityTerm.of(msgspec.convert(term, wire.PodAffinityTerm), candidate.pod.namespace)
    if pods.select(PodQuery(parsed.selector, candidate.cluster.namespaces.searched_by(parsed))):
        if key == HOSTNAME and ZONE in known:
            yield changed(f"widen the {what} to the zone", Cost.RELAX, topologyKey=ZONE)
        yield _preferring(_NEAR, term, what, Cost.DROP if key in known else Cost.DROP_IMPOSSIBLE)
        return
    guesses = list(_corrected_selectors(candidate, term.get("labelSelector") or {}))
    for old, new, selector, cost in guesses:
        verb = "correct" if cost < Cost.COMPROMISE else "change"
        summary = f"{verb} the pod affinity's {spell(old)} to {spell(new)}"
        yield changed(summary, cost, labelSelector=selector)
    homes = {pods.at(slot).namespace for slot in pods.select(PodQuery(parsed.selector, None))}
    listed = term.get("namespaces") or ()
    meant = [home for name in listed for home in typos_for(name, homes)]
    # Pods with the same labels in some other namespace may be another team's.
    sure = len(homes) == 1 and not (listed or "namespaceSelector" in term)
    if candidate.pod.namespace in homes and not meant:
        own = {field: value for field, value in term.items() if field != "namespaces"}
        summary = f"look for {_whom(term)} in the pod's own namespace, where they run"
        real = any(
            candidate.context.view.snapshot.get(Ref("Namespace", "", name)) for name in listed
        )
        cost = Cost.SUBSTITUTE if real else Cost.OMISSION
        yield Change(summary, cost, replacing(_NEAR, term, own))
    for home in meant or sorted(homes - {candidate.pod.namespace})[:2]:
        summary = f"look for {_whom(term)} in the namespace {home}, where they run"
        cost = Cost.TYPO if meant else Cost.OMISSION if sure else Cost.SUBSTITUTE
        yield changed(summary, cost, namespaces=[home])
    yield _preferring(_NEAR, term, what, Cost.DROP_IMPOSSIBLE)
    slips = [cost for *_, cost in guesses if cost < Cost.COMPROMISE]
    if term.get("labelSelector") and key in known and not (sure or meant or slips):
        summary = f"start the {_whom(term)} first, on a node that this pod can use"
        lack = f"No {_whom(term)} run where its affinity looks for them."
        yield Change(summary, Cost.ADD_NODE, assume=replacing(_NEAR, term, None), missing=lack)


def _corrected_selectors(
    candidate: Candidate, selector: Json
) -> Iterator[tuple[Json, Json, Json, float]]:
    """Yield an expression, its correction, the selector with that in place, and the cost."""
    labels = selector.get("matchLabels") or {}
    for old in _expressions(selector):
        for new, cost in corrections(old, candidate.context.pod_labels):
            changed = dict(selector)
            if old in items(selector, ["matchExpressions"]):
                replacing(["matchExpressions"], old, new)(changed)
            else:
                others = {key: value for key, value in labels.items() if key != old["key"]}
                changed["matchLabels"] = others | {new["key"]: new["values"][0]}
            yield old, new, changed, cost


def _preferring(path: tuple[str, ...], term: Json, what: str, cost: Cost) -> Change:
    wish = appending((*path[:-1], _PREFERRED), {"weight": 100, "podAffinityTerm": term})
    edit = in_turn(replacing(path, term, None), wish)
    return Change(f"make the {what} preferred instead of required", cost, edit)


def _expressions(selector: Json) -> list[Json]:
    labels = selector.get("matchLabels") or {}
    return [
        *({"key": key, "operator": "In", "values": [value]} for key, value in labels.items()),
        *items(selector, ["matchExpressions"]),
    ]


def _whom(term: Json) -> str:
    expressions = _expressions(term.get("labelSelector") or {})
    return f"pods with {','.join(map(spell, expressions))}" if expressions else "other pods"
