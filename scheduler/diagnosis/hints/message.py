"""Where a hint goes in a message, and how long it may be."""

LEAD_IN = " Hint: "
#: The API server's limit for an event.
_NOTE_BYTES = 1024
#: A hint cut shorter than this would say nothing.
_STUMP_BYTES = 40


def before_hint(message: str) -> str:
    """Return all that precedes a hint: the message, with a full stop, and the lead-in."""
    return message + "." * (message[-1:] not in ".?!") + LEAD_IN


def with_hint(message: str, hint: str) -> str:
    """Return the message followed by the hint, if there is one."""
    return before_hint(message) + hint if hint else message


def event_note(message: str, hint: str) -> str:
    """Return `with_hint` within an event's limit. A message that fits by itself stays whole."""
    if not hint:
        return message
    room = _NOTE_BYTES - len(LEAD_IN)
    if len(message.encode()) > _NOTE_BYTES:
        return with_hint(cut(message, room - len(hint.encode())), hint)
    room = _NOTE_BYTES - len(before_hint(message).encode())
    return with_hint(message, cut(hint, room)) if room >= _STUMP_BYTES else message


def cut(text: str, limit: int) -> str:
    """Return the text, cut to at most `limit` bytes."""
    data = text.encode()
    return text if len(data) <= limit else data[: limit - 4].decode(errors="ignore") + " ..."
