"""Users' text, made safe to show."""


def printable(text: str) -> str:
    """With Python's escapes for line breaks, control characters and whatever else has no glyph."""
    return text if text.isprintable() else "".join(map(_visible, text))


def _visible(character: str) -> str:
    return character if character.isprintable() else ascii(character)[1:-1]
