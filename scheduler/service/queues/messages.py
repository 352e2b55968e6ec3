"""Paces the rewriting of waiting pods' messages, whose figures change as their team's pods do."""

import math
import re
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import replace

from scheduler.engine.instructions import RESERVATION, WAITING_FOR_QUOTA, MarkUnschedulable
from scheduler.model.pod import Pod
from scheduler.plugins.quota.messages import QUEUE

#: Seconds for which a message with new figures is held back, or longer if many are ahead of it.
HOLD = 10.0
#: How many such messages go out in a second. Each is a write of a condition, and an event.
RATE = 25

_SENTENCE = re.compile(rf" {QUEUE}\S+ (uses .*?)(?= {RESERVATION}|$)")
_FIGURE = re.compile(r"(?<= )\d[\w.]*")


def without_figures(message: str) -> str:
    """Return a failure message with the figures left out of its sentence about a Queue."""
    found = _SENTENCE.search(message)
    if not found:
        return message
    return message[: found.start(1)] + _FIGURE.sub("", found[1]) + message[found.end(1) :]


class FigurePacer:
    """Passes failures on to `report`. One that has only new figures goes with its old message.

    That makes it a repeat, which costs no write. Its own message follows in its turn.
    """

    def __init__(
        self, report: Callable[[MarkUnschedulable], None], clock: Callable[[], float]
    ) -> None:
        self._report, self._clock = report, clock
        #: By UID, for the pods of teams: the gist and the text of the last message passed on.
        self._told: dict[str, tuple[Hashable, str]] = {}
        #: By UID, oldest first: when each pod's new message is due, and the failure that has it.
        self._held: OrderedDict[str, tuple[float, MarkUnschedulable]] = OrderedDict()
        self._next_turn = -math.inf

    def add(self, failure: MarkUnschedulable) -> None:
        """Pass a failure on."""
        uid, gist = failure.pod.uid, _gist(failure)
        last_gist, told = self._told.get(uid, (None, ""))
        if gist is None:
            self.withdraw(failure.pod)
        elif gist != last_gist or failure.message == told:
            self._told[uid] = gist, failure.message
            self._held.pop(uid, None)
        else:
            # It keeps its turn, or a pod that is tried again and again would never have one.
            due = self._held[uid][0] if uid in self._held else self._clock() + HOLD
            self._held[uid] = due, failure
            failure = replace(failure, message=told)
        self._report(failure)

    def withdraw(self, pod: Pod) -> None:
        """Forget a pod that has found a node, or is gone."""
        if self._told.pop(pod.uid, None):
            self._held.pop(pod.uid, None)

    def clear(self) -> None:
        """Forget every pod."""
        self._told.clear()
        self._held.clear()

    def work(self) -> float | None:
        """Pass on the messages whose turn it is. Return the seconds to the next; None is never."""
        while self._held:
            now, (due, failure) = self._clock(), next(iter(self._held.values()))
            if (turn := max(due, self._next_turn)) > now:
                return turn - now
            # Turns that were missed are made up for, by a second's worth at most.
            self._next_turn = max(turn, now - 1) + 1 / RATE
            del self._held[failure.pod.uid]
            self._told[failure.pod.uid] = _gist(failure), failure.message
            self._report(failure)
        return None


def _gist(failure: MarkUnschedulable) -> Hashable:
    """Return all of a failure whose change must go out at once, or None if it has no figures."""
    if failure.reason == WAITING_FOR_QUOTA:
        # Its counts of nodes change too, whenever the team drops below its limit for a moment.
        words = ""
    elif (words := without_figures(failure.message)) == failure.message:
        return None
    return failure.reason, failure.nominated_node, failure.pod.generation, words
