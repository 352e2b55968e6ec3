"""Breaking Berth on purpose, to see that the comparison notices."""

from scheduler.plugins.registry import PLUGINS
from tests.conformance.replay import disagreements


def spoil(monkeypatch, name, method, fault):
    """Pass what a plugin's method returns through `fault`."""
    sound = getattr(PLUGINS[name], method)
    monkeypatch.setattr(PLUGINS[name], method, lambda *args: fault(sound(*args)))


def complaints(recording):
    """Yield every line of every disagreement."""
    return (line for found in disagreements(recording) for line in found.differences)
