"""Showing text that came from users."""


def printable(text: str) -> str:
    """Spell out line breaks and control characters, so that text cannot forge a line of output."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
