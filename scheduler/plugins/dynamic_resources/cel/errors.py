"""Why a selector has no verdict."""

NO_OVERLOAD = "no such overload"
TOO_COSTLY = "the expression could take too long to evaluate"
TOO_DEEP = "the expression is nested too deeply"
TOO_LARGE = "the expression has too many terms"


class CelError(Exception):
    """A short reason that is safe to show to a tenant: it quotes no value of a device."""


class RanAwayError(CelError):
    """An evaluation was stopped because it had used up its budget."""
