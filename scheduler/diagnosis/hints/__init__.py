"""A few words on what keeps a pod off the nodes that its author most likely meant."""

from scheduler.diagnosis.hints.message import LEAD_IN, before_hint, event_note, with_hint
from scheduler.diagnosis.hints.sentence import hint

__all__ = ["LEAD_IN", "before_hint", "event_note", "hint", "with_hint"]
