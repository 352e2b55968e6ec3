"""The extension points that rank the nodes on which a pod may run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from scheduler.framework.plugin import Plugin
from scheduler.model.pod import Pod
from scheduler.state.vectors import Indexes, Scores, Vector

MAX_SCORE = 100


class Scorer(Plugin, ABC):
    """A plugin that prefers some nodes for a pod. The highest sum of weighted scores wins."""

    @abstractmethod
    def score(self, pod: Pod, rows: Indexes) -> NDArray[Any] | float | None:
        """Return 0 to 100 for each of `rows`, the nodes that passed, or None for no opinion."""

    # The rest is for built-in plugins, and may change with any release.

    weight = 1
    #: Whether the score tells what someone asked for, as against a scheduler's habit.
    preference: ClassVar[bool] = True

    def is_preference(self, pod: Pod) -> bool:
        """Return `preference`, unless that depends on the pod."""
        return self.preference


#: Runs some scorers, and returns the weighted scores of those with an opinion, by name.
RunScorers = Callable[[Iterable[Scorer]], dict[str, Scores]]


class AdjustScores(Plugin, ABC):
    """A plugin that sees all other scores and has the last word. A profile may enable one."""

    @abstractmethod
    def adjust_scores(
        self, pod: Pod, rows: Indexes, scorers: Sequence[Scorer], run: RunScorers
    ) -> dict[str, Scores]:
        """Return the final weighted scores, by plugin. It need `run` only those that it keeps."""

    def avoided_nodes(self, pod: Pod) -> Vector | None:
        """Return how much it would dislike each node for a preemptor, to break ties, or None."""
        return None


def share_of_best(raw: Vector) -> Vector:
    """Return the values scaled so that the highest is 100. Zeros stay zeros."""
    return np.floor(raw * MAX_SCORE / max(1, raw.max()))
