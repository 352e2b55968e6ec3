"""Room that is kept for gangs' members that do not exist, by nominating placeholders for them."""

import math
from collections.abc import Iterable, Mapping

from scheduler.engine.cache import SchedulerCache
from scheduler.engine.gangs.room_reservation import held_back_message
from scheduler.model.groups import GroupKey, gang_name
from scheduler.model.pod import Pod
from scheduler.state.cleanup import remove_nested
from scheduler.state.nominations import Purpose


class KeptRoom:
    """The placeholders of each gang. One that has expired stays until it is released."""

    def __init__(self, cache: SchedulerCache) -> None:
        self._cache, self._cluster = cache, cache.cluster
        self.by_gang: dict[GroupKey, dict[str, Pod]] = {}

    def of(self, key: GroupKey) -> Mapping[str, Pod]:
        """Return a gang's placeholders, by UID."""
        return self.by_gang.get(key, {})

    def keep(
        self, placeholder: Pod, node_name: str, purpose: Purpose, until: float = math.inf
    ) -> None:
        """Keep room on a node for the member that a placeholder stands for."""
        assert placeholder.spec.group
        self.by_gang.setdefault(placeholder.spec.group.key, {})[placeholder.uid] = placeholder
        self._cache.nominate(placeholder, node_name, purpose, until)

    def release(self, key: GroupKey, uids: Iterable[str] | None = None) -> None:
        """Give up the room of some of a gang's placeholders, or of all."""
        for uid in list(self.of(key) if uids is None else uids):
            self._cache.nominate(self.by_gang[key][uid], "")
            remove_nested(self.by_gang, key, uid)

    def notice_for(self, pod: Pod) -> str:
        """Return a sentence for the message of a pod that would fit in such room, or ""."""
        nominations, feasible = self._cluster.nominations.by_uid, None
        for key, placeholders in self.by_gang.items():
            held = [nominations[uid] for uid in placeholders if uid in nominations]
            if not (held := [each for each in held if each.purpose is Purpose.AWAITED]):
                continue
            if feasible is None:
                feasible = self._cache.framework_for(pod).feasible_but_for_nominations(pod)
            if self._cluster.nodes.named([each.pod.node_name for each in held])[feasible].any():
                until = max(each.expires for each in held)
                return held_back_message(pod, key.namespace, "gang", gang_name(key), until)
        return ""
