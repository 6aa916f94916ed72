"""Slips in writing a column's listed value, which are read as that value."""

from collections import Counter
from collections.abc import Iterable

NARROW = {0x2212: "-", 0xFFE5: "\u00a5"} | {wide: chr(wide - 0xFEE0) for wide in range(0xFF01, 0xFF5F)}


def label_key(text: str) -> str:
    """What a listed value has in common with its slips: another case, a full stop, full-width letters."""
    return " ".join(text.translate(NARROW).split()).rstrip(".").lower()


def by_label_key(values: Iterable[object]) -> dict[str, str]:
    """The listed texts that are the only ones with their key."""
    listed = [value for value in values if isinstance(value, str)]
    alike = Counter(map(label_key, listed))
    return {label_key(value): value for value in listed if alike[label_key(value)] == 1}
