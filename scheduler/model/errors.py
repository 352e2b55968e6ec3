"""The failures that a person can mend."""


class UserError(Exception):
    """Bad input or a bad environment. The command line prints it as one line, not a traceback."""
