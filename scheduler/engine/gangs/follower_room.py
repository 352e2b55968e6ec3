"""The room that is kept for a leader's followers, from its decision until they have their own."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from operator import itemgetter

from scheduler.engine.cache import SchedulerCache
from scheduler.engine.gangs.followers import (
    exclusive_set,
    followers_to_come,
    leader_of,
    placeholders_for,
)
from scheduler.engine.gangs.gang import timeout_of
from scheduler.engine.gangs.kept_room import KeptRoom
from scheduler.engine.gangs.layout import Placer, finish
from scheduler.model.errors import PluginError
from scheduler.model.groups import GroupKey
from scheduler.model.pod import Pod
from scheduler.model.topology import Topology
from scheduler.state.cleanup import remove_nested
from scheduler.state.nominations import Purpose

_NOWHERE: Mapping[str, str] = {}
#: The most seconds for which room awaits followers. A Job controller retries within a minute.
_LONGEST_WAIT = 120.0
#: Seconds for which a namespace gets no room for followers, once some have failed to come.
_REST = 900.0
#: Arbitrary: a takeover cannot pause, so it places so many for a namespace, and so many in all.
_RESUMED_EACH, _RESUMED = 256, 1024


class FollowerRoom(KeptRoom):
    """Placeholders that are nominated with a waiting leader, or for a while after it is bound.

    No ResourceQuota counts them, so a namespace whose followers do not come must do without.
    """

    def __init__(self, cache: SchedulerCache) -> None:
        super().__init__(cache)
        #: By namespace and leader's UID, when the followers that have not all come were due.
        self.overdue_at: dict[str, dict[str, float]] = {}

    def is_resting(self, namespace: str) -> bool:
        """Return whether a namespace gets no room for followers at present."""
        now, due = self._cluster.clock(), self.overdue_at.get(namespace, {})
        return any(when <= now < when + _REST for when in due.values())

    def expect(
        self, key: GroupKey, tried: Iterable[Pod], nodes: Mapping[str, str], until: float
    ) -> None:
        """Keep the `nodes` of the placeholders among `tried`, whose leaders are being bound."""
        now = self._cluster.clock()
        nodes = _NOWHERE if self.is_resting(key.namespace) else nodes
        self.replace(key, tried, nodes, until=(until := min(until, now + _LONGEST_WAIT)))
        if leaders := {leader_of(uid) for uid in nodes if uid in self.of(key)}:
            for namespace, due in list(self.overdue_at.items()):
                for leader in [leader for leader, when in due.items() if when + _REST <= now]:
                    remove_nested(self.overdue_at, namespace, leader)
            self.overdue_at.setdefault(key.namespace, {}).update(dict.fromkeys(leaders, until))

    def of_placed_leaders(self, key: GroupKey) -> list[str]:
        """Return the UIDs of the placeholders whose room a gang's own decision may use."""
        nominations = self._cluster.nominations.by_uid
        held = (uid for uid in self.of(key) if uid in nominations)
        return [uid for uid in held if nominations[uid].purpose is Purpose.AWAITED]

    def replace(
        self,
        key: GroupKey,
        tried: Iterable[Pod] = (),
        nodes: Mapping[str, str] = _NOWHERE,
        purpose: Purpose = Purpose.AWAITED,
        until: float = math.inf,
    ) -> None:
        """Give the placeholders among `tried` their `nodes`, and other waiting leaders' none."""
        new = {p.uid: p for p in tried if p.uid in nodes and leader_of(p.uid) != p.uid}
        placed = self._cluster.pods.get
        self.release(key, [u for u in self.of(key) if u not in new and not placed(leader_of(u))])
        for uid, placeholder in new.items():
            self.keep(placeholder, nodes[uid], purpose, until)

    def hand_over(self, key: GroupKey, members: Iterable[tuple[Pod, str]]) -> None:
        """Release a placeholder for each follower that got a node: one on that node if there is."""
        nominations, free = self._cluster.nominations, dict[Topology | None, dict[str, list[str]]]()
        for uid, placeholder in self.of(key).items():
            by_node = free.setdefault(exclusive_set(placeholder), {})
            by_node.setdefault(nominations.node_of(uid), []).append(uid)
        followers = [(p, node) for p, node in members if p.spec.group and not p.spec.group.leads]
        awaited = set(map(leader_of, self.of(key)))
        followers.sort(key=lambda pair: pair[1] not in free.get(exclusive_set(pair[0]), ()))
        for pod, node_name in followers:
            if by_node := free.get(exclusive_set(pod), {}):
                name = node_name if node_name in by_node else next(iter(by_node))
                self.release(key, [by_node[name].pop()])
                if not by_node[name]:
                    del by_node[name]
        for leader in awaited.difference(map(leader_of, self.of(key))):
            if leader in self.overdue_at.get(key.namespace, ()):
                remove_nested(self.overdue_at, key.namespace, leader)

    def leader_gone(self, key: GroupKey, leader: str) -> None:
        """Release the placeholders of a leader that is going, or has left its gang."""
        self.release(key, [uid for uid in self.of(key) if leader_of(uid) == leader])

    def resume(self, placer: Placer) -> None:
        """Keep room again for the followers of the leaders that were bound a short while ago."""
        spent: Counter[str] = Counter()
        for count, leader, until in sorted(self._lately_bound(), key=itemgetter(0)):
            assert leader.spec.group
            if spent[leader.namespace] + count > _RESUMED_EACH or spent.total() + count > _RESUMED:
                continue
            spent[leader.namespace] += count
            placeholders = placeholders_for(self._cluster, leader, count)
            with suppress(PluginError):
                work = placer.lay_out(placeholders, placer.tightest, all_or_none=True)
                self.expect(leader.spec.group.key, placeholders, finish(work).nodes, until)

    def _lately_bound(self) -> Iterator[tuple[int, Pod, float]]:
        """Yield each such leader, between how many followers it lacks and when those are due."""
        cluster, frameworks = self._cluster, self._cache.frameworks
        for key, rule in [pair for pair in cluster.groups.pod_sets if pair[1].exclusive]:
            pods = [*map(cluster.pods.at, cluster.groups.staying(key, rule).tolist())]
            pods = [pod for pod in pods if pod.spec.scheduler_name in frameworks]
            to_come = followers_to_come(cluster, pods, ())
            for leader in (pod for pod in pods if pod.uid in to_come):
                profile, member = frameworks[leader.spec.scheduler_name].profile, leader.spec.group
                assert member
                began = cluster.clock() if leader.started is None else leader.started
                timeout = timeout_of(cluster.groups.pod_group_of(member), profile.gang_args)
                until = began + min(timeout, _LONGEST_WAIT)
                if profile.gangs and until > cluster.clock():
                    yield to_come[leader.uid], leader, until
