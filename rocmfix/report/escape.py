"""Names come from the model, so they are made plain text before anyone sees them."""


def printable(text: str) -> str:
    """Spell out control characters, which could move the cursor, recolour a terminal or reorder the line."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)
