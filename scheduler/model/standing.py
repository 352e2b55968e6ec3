"""What decides between two pods that want the same room."""

from typing import NamedTuple


class Standing(NamedTuple):
    """A pod's priority, its team, and whether it is entitled to its team's guarantee.

    Priority decides within a team, and wherever a pod is in none. Between teams it is ignored.
    """

    priority: int
    #: The name of its Queue, or "".
    team: str = ""
    entitled: bool = False

    def holds_against(self, other: "Standing") -> bool:
        """Return whether room that is kept for this pod is kept from the other."""
        if self.team and other.team and self.team != other.team:
            return self.entitled >= other.entitled
        return self.priority >= other.priority
