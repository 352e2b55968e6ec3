"""The room that is kept for a leader's followers, from its decision until they have their own."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress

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
from scheduler.state.nominations import Purpose

_NOWHERE: Mapping[str, str] = {}


class FollowerRoom(KeptRoom):
    """Placeholders that are nominated with a waiting leader, or for a while after it is bound."""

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
        followers.sort(key=lambda pair: pair[1] not in free.get(exclusive_set(pair[0]), ()))
        for pod, node_name in followers:
            if by_node := free.get(exclusive_set(pod), {}):
                name = node_name if node_name in by_node else next(iter(by_node))
                self.release(key, [by_node[name].pop()])
                if not by_node[name]:
                    del by_node[name]

    def leader_gone(self, key: GroupKey, leader: str) -> None:
        """Release the placeholders of a leader that is going, or has left its gang."""
        self.release(key, [uid for uid in self.of(key) if leader_of(uid) == leader])

    def resume(self, placer: Placer) -> None:
        """Keep room again for the followers of the leaders that were bound a short while ago."""
        cluster, frameworks = self._cluster, self._cache.frameworks
        for key, rule in [pair for pair in cluster.groups.pod_sets if pair[1].exclusive]:
            pods = [*map(cluster.pods.at, cluster.groups.staying(key, rule).tolist())]
            pods = [pod for pod in pods if pod.spec.scheduler_name in frameworks]
            to_come = followers_to_come(cluster, pods, ())
            for leader in (pod for pod in pods if pod.uid in to_come):
                profile, member = frameworks[leader.spec.scheduler_name].profile, leader.spec.group
                assert member
                began = cluster.clock() if leader.started is None else leader.started
                until = began + timeout_of(cluster.groups.pod_group_of(member), profile.gang_args)
                if profile.gangs and until > cluster.clock():
                    placeholders = placeholders_for(cluster, leader, to_come[leader.uid])
                    with suppress(PluginError):
                        work = placer.lay_out(placeholders, placer.tightest, all_or_none=True)
                        self.replace(key, placeholders, finish(work).nodes, until=until)
