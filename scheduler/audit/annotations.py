"""The annotations that an audit reads."""

from datetime import UTC, date, datetime, time
from functools import lru_cache

import msgspec

from scheduler.model.suggest import did_you_mean
from scheduler.snapshot.objects import Manifest

IGNORE = "berth/audit-ignore"
TAINTS = "berth/taints"


class _Metadata(msgspec.Struct):
    annotations: dict[str, str | None] | None = None


class _Annotated(msgspec.Struct):
    metadata: _Metadata


_ANNOTATED = msgspec.json.Decoder(_Annotated)


def annotation(manifest: Manifest | None, key: str) -> str:
    """Empty if the object or the annotation is missing."""
    if manifest is None:
        return ""
    return (_ANNOTATED.decode(manifest.data).metadata.annotations or {}).get(key) or ""


def listed(text: str) -> list[str]:
    return text.replace(",", " ").split()


class TaintNote(msgspec.Struct, frozen=True):
    owner: str | None = None
    reason: str | None = None
    expires: str | None = None

    def deadline(self) -> float:
        """A date lasts to its end, and a time with no offset is in UTC. Raises ValueError."""
        if self.expires is None:
            return float("inf")
        try:
            moment = datetime.combine(date.fromisoformat(self.expires), time.max)
        except ValueError:
            moment = datetime.fromisoformat(self.expires)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


@lru_cache(maxsize=256)
def parse_notes(text: str) -> dict[str, TaintNote]:
    """Notes by their taint's key. Raises ValueError, with a message for the author."""
    try:
        entries = msgspec.json.decode(text or "{}", type=dict[str, dict[str, str | None]])
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"it is not a JSON object of notes by taint key ({error})") from None
    return {key: _note(key, fields) for key, fields in entries.items()}


def _note(key: str, fields: dict[str, str | None]) -> TaintNote:
    known = TaintNote.__struct_fields__
    for field in fields:
        if field not in known:
            raise ValueError(f'{key} has the unknown field "{field}".{did_you_mean(field, known)}')
    note = TaintNote(**fields)
    try:
        note.deadline()
    except ValueError:
        raise ValueError(f'{key} expires at "{note.expires}", which is not a date') from None
    return note
