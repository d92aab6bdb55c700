"""Users' text, made safe to show."""

import re

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """With a space for each character that a terminal would obey, or that XML or TOML forbids."""
    return _UNPRINTABLE.sub(" ", text)
