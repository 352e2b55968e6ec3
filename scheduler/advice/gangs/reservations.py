"""A reservation lives in the scheduler's memory, and shows only in what it says of a pod."""

from scheduler.engine.instructions import RESERVATION
from scheduler.model.pod import Pod


def reservation_against(pod: Pod) -> str | None:
    said = pod.scheduled_condition
    notice = said.message.partition(f". {RESERVATION}")[2] if said else ""
    return f"held back by a gang's reservation: {notice.rstrip('.')}" if notice else None
