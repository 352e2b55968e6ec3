"""The failures that a person can mend."""


class UserError(Exception):
    """Bad input or a bad environment. The command line prints it as one line, not a traceback."""


class PluginError(Exception):
    """A pod cannot be judged at all, as against not fitting. The text is for the pod's owner."""
