"""Why a selector has no verdict."""


class CelError(Exception):
    """A short reason that is safe to show to a tenant: it quotes no value of a device."""


NO_OVERLOAD = "no such overload"
TOO_COSTLY = "the expression could take too long to evaluate"
TOO_DEEP = "the expression is nested too deeply"
