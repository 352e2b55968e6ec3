"""The adapter through which Berth runs a third-party plugin."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar

import numpy as np

from scheduler.framework.faults import PluginFaultError
from scheduler.framework.filter import Filter, Rejection
from scheduler.framework.plugin import Plugin
from scheduler.framework.queueing import any_pod
from scheduler.framework.score import MAX_SCORE, Scorer
from scheduler.model.annotations import LISTED_ANNOTATIONS
from scheduler.model.errors import PluginError, third_party_code
from scheduler.model.pod import Pod
from scheduler.model.text import printable
from scheduler.state.vectors import Indexes, Vector

_MOST_REJECTIONS = 100
_LONGEST_REASON = 200


class ThirdParty(Filter, Scorer):
    """A plugin that calls another's `filter` and `score`, checks the results, and assumes no more.

    The other may read anything. So every change wakes the pods that it rejected, every nominated
    pod counts, the webhook skips it, and no pod is evicted to satisfy it.
    """

    wrapped: ClassVar[type[Plugin]]
    #: For a test of the plugin: told of what it raises, and of each result that is nonsense.
    on_fault: ClassVar[Callable[[BaseException], None] | None] = None
    judges_empty_nodes = has_hints = upstream = False

    @classmethod
    def of(cls, name: str, plugin: type[Plugin]) -> type["ThirdParty"]:
        """Return the adapter for a plugin's class, under the name by which profiles know it."""
        points = ("preFilter", "filter") * issubclass(plugin, Filter)
        points += ("preScore", "score") * issubclass(plugin, Scorer)
        LISTED_ANNOTATIONS.update(plugin.annotations)
        declared = {key: getattr(plugin, key) for key in ("Args", "watches", "annotations")}
        return type(
            name, (cls,), {"wrapped": type(name, (plugin,), {}), "points": points} | declared
        )

    @cached_property
    def _plugin(self) -> Any:
        return self.wrapped(self.profile, self.cluster)

    def filter(self, pod: Pod) -> list[Rejection]:
        if not self.cluster.nodes:
            return []
        with self._calling("filter", pod):
            found = self._plugin.filter(pod)
            if isinstance(found, Rejection):
                found = [found]
            if isinstance(found, np.ndarray) or not isinstance(found, Iterable | None):
                raise PluginError(f"it must yield Rejections, and returned {_kind_of(found)}")
            checked = list(
                map(self._checked, islice(() if found is None else found, _MOST_REJECTIONS + 1))
            )
            if len(checked) > _MOST_REJECTIONS:
                raise PluginError(f"it yielded more than {_MOST_REJECTIONS} Rejections")
            return checked

    def _checked(self, found: object) -> Rejection:
        if not isinstance(found, Rejection):
            raise PluginError(f"it must yield Rejections, and yielded {_kind_of(found)}")
        if not (isinstance(found.reason, str) and found.reason.strip()):
            raise PluginError("a Rejection's reason must be some text")
        reason = printable(" ".join(found.reason.split()))[:_LONGEST_REASON].removesuffix(".")
        if found.mask is None:
            return Rejection(reason, None)
        mask, nodes = np.array(found.mask), self.cluster.nodes
        if mask.dtype != np.bool_ or mask.shape != (nodes.size,):
            raise PluginError(
                f"a Rejection's mask must have True or False for each node, as from "
                f"nodes.label(key).map(lambda value: bool(...)), and is {_kind_of(mask)}"
            )
        return Rejection(reason, mask & nodes.present)

    def score(self, pod: Pod, rows: Indexes) -> Vector | None:
        with self._calling("score", pod):
            if (found := self._plugin.score(pod, rows.copy())) is None:
                return None
            scores = np.array(found)
            if scores.dtype.kind not in "biuf" or scores.shape not in ((), rows.shape):
                raise PluginError(
                    f"it must return {len(rows)} numbers, one for each of rows as in array[rows], "
                    f"and returned {_kind_of(scores)}"
                )
            if (outside := scores[~((scores >= 0) & (scores <= MAX_SCORE))]).size:
                raise PluginError(f"it returned the score {outside[0]:g}, outside 0 to {MAX_SCORE}")
            return np.floor(np.full(len(rows), scores, np.float64))

    def role(self, pod: Pod) -> Hashable:
        rejections = self.filter(pod) if self.name in self.profile.filters else ()
        return tuple(None if r.mask is None else np.packbits(r.mask).tobytes() for r in rejections)

    def affected_by_nominated(self, pod: Pod) -> Callable[[Pod], bool]:
        return any_pod

    @contextmanager
    def _calling(self, method: str, pod: Pod) -> Iterator[None]:
        try:
            with third_party_code():
                yield
        except Exception as error:
            if on_fault := type(self).on_fault:
                on_fault(error)
            if isinstance(error, PluginError):
                raise PluginFaultError(self, method, pod, str(error)) from None
            raise


def _kind_of(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype.name} with the shape {value.shape}"
    return f"a value of type {type(value).__name__}"
