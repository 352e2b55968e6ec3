"""The errors that are reported to a person as a message."""


class UserError(Exception):
    """Bad input or a bad environment. The command line prints it as one line, not a traceback."""


class PluginError(Exception):
    """A pod cannot be evaluated at all, as against not fitting. The text is for its owner."""
