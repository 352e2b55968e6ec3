"""A reservation lives in the scheduler's memory, and shows only in what it says of a pod."""

import re

from scheduler.model.pod import Pod

_NOTICE = re.compile(r"\breservation: (room that this pod could use is kept for .*? limited time)")


def reservation_against(pod: Pod) -> str | None:
    said = pod.scheduled_condition
    found = _NOTICE.search(said.message) if said else None
    return f"held back by a gang's reservation: {found[1]}" if found else None
