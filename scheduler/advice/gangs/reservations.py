"""A reservation lives in the scheduler's memory, and shows only in what it says of a pod."""

from scheduler.engine.instructions import HOLDING, RESERVATION
from scheduler.model.pod import Pod


def held_back_by(message: str) -> str:
    """What a failure message says of another's reservation. Empty if nothing."""
    return "" if _sentence(message, HOLDING) else _sentence(message, RESERVATION)


def reservation_against(pod: Pod) -> str | None:
    notice = held_back_by(pod.scheduled_condition.message) if pod.scheduled_condition else ""
    return f"held back by a reservation: {notice}" if notice else None


def reservation_for(pod: Pod) -> str | None:
    """A sentence about the room that is reserved for the pod or its gang, if any is."""
    notice = _sentence(pod.scheduled_condition.message, HOLDING) if pod.scheduled_condition else ""
    return f"It has a reservation, which holds {notice}." if notice else None


def _sentence(message: str, opening: str) -> str:
    """The rest of the sentence that opens so."""
    return message.partition(f". {opening}")[2].partition(". ")[0].rstrip(".")
