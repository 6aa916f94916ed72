"""The policy's `limits`."""

import re

from policy.document import Node, Parsers
from policy.model import Limits

LEAST_MEMORY = 250 * 10**6
_LONGEST_SECONDS = 86_400


def parse_limits(node: Node) -> Limits:
    parsers: Parsers = {
        "seconds": lambda entry: _seconds(entry, zero=False),
        "memory": lambda entry: _size(entry, LEAST_MEMORY),
        "scan_memory": lambda entry: _size(entry, 10**6),
        "fan_out": lambda entry: entry.whole(1, 10**15),
        "person_rows": lambda entry: entry.whole(1, 10**9),
        "person_seconds": lambda entry: _seconds(entry, zero=False),
        "queries_per_minute": lambda entry: entry.whole(1, 10**9),
        "failures_per_day": lambda entry: entry.whole(1, 10**9),
        "open_requests": lambda entry: entry.whole(1, 10_000),
        "running_queries": lambda entry: entry.whole(1, 64),
        "pad_seconds": lambda entry: _seconds(entry, zero=True),
    }
    return Limits(**node.fields(parsers))


def bytes_in(text: str) -> int:
    """The bytes in a size such as 500MB or 1.5G, or 0 if the text is no size."""
    size = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?) ?([MG])B?", text.upper())
    return int(float(size[1]) * {"M": 10**6, "G": 10**9}[size[2]]) if size else 0


def _size(node: Node, least: int) -> int:
    if (size := bytes_in(node.name())) < least:
        raise node.error(f"{node.text()!r} is not a size of {least // 10**6}MB or more", "Write it as 4GB.")
    return size


def _seconds(node: Node, *, zero: bool) -> float:
    seconds = float(node.number())
    if not (0.001 <= seconds <= _LONGEST_SECONDS or (zero and seconds == 0)):
        raise node.error(f"must be from 0.001 to {_LONGEST_SECONDS} seconds, not {node.text()}")
    return seconds
