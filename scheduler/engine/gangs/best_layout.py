"""The best way to place a gang's members in the room that is free, in as few domains as can be."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from random import Random

from scheduler.engine.gangs.bin_packing import arrange
from scheduler.engine.gangs.domain_room import room_at_present
from scheduler.engine.gangs.domains import GangDomains
from scheduler.engine.gangs.layout import Chooser, Layout, Placer, Work, nominees_first
from scheduler.engine.gangs.peers import near_peers
from scheduler.engine.gangs.roles import Role
from scheduler.framework.evaluation import Evaluation
from scheduler.model.pod import Pod

#: Fitting unlike members is bin packing. Arbitrary: a small gang gets this many more orders tried.
_SHUFFLES, _SMALL = 8, 16
#: Domains that are tried for a level. The estimate is exact for like members, so the first is
#: nearly always the one.
_TRIES = 4
#: For required domains, a small gang gets more tries: as many as place this many members.
_PLACEMENTS = 5000


def best_layout(domains: GangDomains) -> Work[Layout]:
    """Return a layout of all members at the tightest level that has one, or else of the most."""
    placer, gang, unlike = domains.placer, domains.gang, len(domains.roles) > 1
    scattered = domains.stated != domains.required or len(placer.cluster.groups.staying(gang.key))
    first: Chooser = partial(_by_peers, placer) if scattered else placer.by_score
    if levels := list(domains.levels()):
        room = yield from room_at_present(placer, domains.roles, preferred=True)
        for scopes, _ in levels:
            for choice in domains.choices(scopes, room, len(gang.waiting), _TRIES):
                members = [
                    pod for role in domains.confined(scopes, choice)[1] for pod in role.members
                ]
                for choose in (first, placer.tightest)[: 1 + unlike]:
                    layout = yield from placer.lay_out(members, choose, all_or_none=True)
                    if len(layout.nodes) == len(members):
                        return layout
    best = Layout()
    for roles in (yield from _in_required_domains(domains)):
        layout = yield from _with_most(placer, roles, gang.missing, first, domains.nominated)
        if len(layout.nodes) > len(best.nodes) or not best.failures:
            best = layout
        if len(best.nodes) >= gang.missing:
            break
    return best


def _in_required_domains(domains: GangDomains) -> Work[Iterator[Sequence[Role]]]:
    """Return the roles as confined for each try. If no domain is enough, the best gets one."""
    if not (scopes := domains.required):
        return iter([domains.roles])
    gang = domains.gang
    room = yield from room_at_present(domains.placer, domains.roles, preferred=False)
    orders = 1 if len(domains.roles) == 1 else _TRIES
    tries = max(_TRIES, _PLACEMENTS // (orders * len(gang.waiting)))
    choices = domains.choices(scopes, room, gang.missing, tries) or domains.choices(
        scopes, room, 0, 1
    )
    return (domains.confined(scopes, choice)[1] for choice in choices or [{}])


def _by_peers(placer: Placer, pod: Pod, evaluation: Evaluation) -> str:
    evaluation.rows = near_peers(placer.framework_for(pod), pod, evaluation)
    return placer.by_score(pod, evaluation)


def _with_most(
    placer: Placer, roles: Sequence[Role], needed: int, first: Chooser, nominated: Mapping[str, str]
) -> Work[Layout]:
    """Return the first layout that has `needed` members, or else the one that has most."""
    members, best = [pod for role in roles for pod in role.members], None
    for order, choose in [
        (members, first),
        *_other_ways(placer, members, len(roles) > 1, nominated),
    ]:
        layout = yield from placer.lay_out(order, choose)
        if best is None or len(layout.nodes) > len(best.nodes):
            best = layout
        if len(best.nodes) >= needed:
            return best
    assert best is not None
    if len(roles) > 1 and (nodes := (yield from arrange(placer, roles, needed))):
        order, choose = nominees_first(members, nodes), placer.as_in(nodes, placer.tightest)
        layout = yield from placer.lay_out(order, choose)
        return max(best, layout, key=lambda each: len(each.nodes))
    return best


def _other_ways(
    placer: Placer, members: list[Pod], unlike: bool, nominated: Mapping[str, str]
) -> Iterator[tuple[list[Pod], Chooser]]:
    if nominated:
        yield nominees_first(members, nominated), placer.as_in(nominated, placer.tightest)
    if placer.are_tied(members):
        yield members, placer.roomiest
    if unlike:
        yield members, placer.tightest
        yield members[::-1], placer.tightest
        random = Random(0)  # The same orders each time, or the count in the message would flap.
        for _ in range(_SHUFFLES if len(members) <= _SMALL else 0):
            yield random.sample(members, len(members)), placer.tightest
