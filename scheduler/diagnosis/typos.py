"""Telling a typo from a different name."""

import re
from collections.abc import Collection, Sequence
from os.path import commonprefix

_DIGITS = re.compile(r"\d+")
_PARTS = re.compile(r"[^\W\d_]+|\d+|[\W_]")
_NUMBER_AND_LETTER = re.compile(r"\d([a-z]+)")
_MOST_GUESSES = 2
#: Letters beside a number that are this few name a model, as in `a100`, `l40s` or `m6g`.
_LONGEST_MODEL = 4
#: Arbitrary: how many letters of the alphabet a series of names runs through.
_LONGEST_SERIES = 8
#: Short words that are common in labels. One of them is never a typo for another.
_WORD = re.compile(
    r"[deipsqv]?gpu|[cdhilntvx]pu|ssd|x*(large|small)|pcie?|pii|phi|nvl?|[gr]tx|east|west|type|zone|arch|name"
    r"|disk|linux|nvme|pool|role|team|tier"
    r"|af|ap|au|ca|cn|de|eu|fr|il|in|jp|me|mx|na|nl|sa|uk|us"
)
_KUBERNETES = re.compile(r"((failure-domain\.)?(alpha|beta)\.|node\.|topology\.)?kubernetes\.io")


def typo_distance(written: str, meant: str) -> int | None:
    """Return how many keystrokes apart two names are, or None if too many for a typo.

    A change of case, and a prefix before a slash that is missing or too many, count as one each.
    """
    if written == meant:
        return 0
    if not (written and meant):
        return None
    a, b = written.casefold(), meant.casefold()
    if _but_for_case_or_prefix(a, b):
        return 1
    # Arbitrary: one typo in a short word, and up to three in a long label key.
    length = max(len(a), len(b))
    allowed = 0 if length < 3 else 1 if length < 6 else 2 if length < 20 else 3
    distance = edit_distance(a, b, allowed)
    return distance if distance <= allowed else None


def is_typo(written: str, meant: str) -> bool:
    """Return whether one name is the other, mistyped.

    Names of hardware and places differ by a keystroke too, and a pod that is "corrected" from one
    to the other runs where it must not. So another number, model, size or member of a series is no
    typo: `a100` and `h100`, `m6g` and `m6i`, `large` and `xlarge`, `zone-d` and `zone-a`.
    """
    keystrokes = typo_distance(written, meant)
    if not keystrokes:
        return False
    a, b = written.casefold(), meant.casefold()
    if _but_for_case_or_prefix(a, b):
        return True
    if keystrokes == 1 and _breaks_a_code(a, b):
        return True
    if in_one_series(a, b) or _DIGITS.findall(a) != _DIGITS.findall(b):
        return False
    ours, theirs = _PARTS.findall(a), _PARTS.findall(b)
    if "".join(filter(str.isalnum, ours)) == "".join(filter(str.isalnum, theirs)):
        return True
    if len(ours) == len(theirs):
        return all(_is_mistyped(ours, theirs, index) for index in range(len(ours)))
    # A letter in place of a separator. One more letter beside a number is another model.
    return keystrokes == 1 and len(a) == len(b)


def misspelt(written: str, meant: str) -> bool:
    """Return whether two names are equal or surely a typo apart, a stricter test than `is_typo`.

    One wrong letter in a short word may well make another word, as of `live` and `lite`.
    """
    if not is_typo(written, meant):
        return written == meant
    words = zip(_PARTS.findall(written.casefold()), _PARTS.findall(meant.casefold()), strict=False)
    return not any(
        1 < len(a) == len(b) < 5 and a.isalpha() and sorted(a) != sorted(b) for a, b in words
    )


def typos_for(written: str, known: Collection[str]) -> list[str]:
    """Return the known names that an unknown one may be a typo for, the likeliest first."""
    if written in known:
        return []
    found = [(typo_distance(written, name), name) for name in known if is_typo(written, name)]
    return [name for _, name in sorted(found)][:_MOST_GUESSES]


def keys_for(written: str, known: Collection[str]) -> list[str]:
    """Return the known label keys that an unknown one may stand for.

    Kubernetes has moved its own from one prefix to another, as it did
    `failure-domain.beta.kubernetes.io/zone`. One vendor's key is not another's.
    """
    if written in known:
        return []
    prefix, _, name = written.rpartition("/")
    moved = sorted(
        key
        for key in (known if _KUBERNETES.fullmatch(prefix) else ())
        if key.rpartition("/")[2] == name and _KUBERNETES.fullmatch(key.rpartition("/")[0])
    )
    return list(dict.fromkeys([*typos_for(written, known), *moved]))[:_MOST_GUESSES]


def in_one_series(one: str, other: str) -> bool:
    """Return whether two well-spelt names are in a series, as `zone-a` and `zone-b` are."""
    if one.casefold() == other.casefold():
        return False
    if _DIGITS.sub("0", one) == _DIGITS.sub("0", other):
        return True
    return one[:-1] == other[:-1] and not one[-2:-1].isalpha()


def _but_for_case_or_prefix(a: str, b: str) -> bool:
    """Whether two names in lower case are the same, or one is the other with a prefix."""
    return a == b or (("/" in a) != ("/" in b) and a.rpartition("/")[2] == b.rpartition("/")[2])


def _breaks_a_code(written: str, meant: str) -> bool:
    """Whether the one keystroke between two names leaves a code such as `r6i` or `1b` unreadable.

    With its only digit gone, or a letter before the number that starts it, it names no other model.
    """
    at = len(commonprefix([written, meant]))  # noqa: RUF071
    if not (code := _NUMBER_AND_LETTER.match(meant, at)):
        return False
    if len(written) > len(meant):
        return written[at].isalpha() and not meant[at - 1 : at].isalnum()
    if len(written) < len(meant) and _WORD.fullmatch(code[1]):
        return False  # As of `xlarge` and `2xlarge`.
    return len(_DIGITS.findall(written)) < len(_DIGITS.findall(meant))


def _is_mistyped(ours: Sequence[str], theirs: Sequence[str], index: int) -> bool:
    """Whether the words at that place in two names are the same, but for at most one typo."""
    a, b = ours[index], theirs[index]
    if a == b or not (a.isalnum() or b.isalnum()):
        return True
    if edit_distance(a, b, 1) > 1 or (_WORD.fullmatch(a) and _WORD.fullmatch(b)):
        return False
    longer = max(len(a), len(b))
    if any(part.isdigit() for part in ours[max(0, index - 1) : index + 2]):
        return longer > _LONGEST_MODEL
    if sorted(a) == sorted(b) or _WORD.fullmatch(b):
        return True
    at = len(commonprefix([a, b]))  # noqa: RUF071
    if len(a) == len(b):
        # Short names are close, as `mysql` and `mssql` are. Those in a series differ at one end,
        # as `poola` and `poolb` do, or in their processor.
        series = at in (0, longer - 1) and abs(ord(a[at]) - ord(b[at])) < _LONGEST_SERIES
        processors = all(_WORD.fullmatch(word[at : at + 3]) for word in (a, b))
        return longer > 5 and not (series or processors)
    return longer > 3 and (at > 0 or longer > 4)


def edit_distance(a: str, b: str, most: int) -> int:
    """Count insertions, deletions, replacements and swaps of neighbours, up to `most` + 1."""
    # Imported late: it takes 2.6 MiB, and a running scheduler may never meet an unknown name.
    from rapidfuzz.distance import OSA

    return OSA.distance(a, b, score_cutoff=most)
