"""Mergeable distinct-count sketches. No I/O. docs/analysts/sketches.md describes the names here."""

from sketches.building import build, new_key
from sketches.combining import Overlap, estimate, merge, overlap
from sketches.envelope import from_bytes, to_bytes
from sketches.likelihood import Estimate
from sketches.presto import from_presto, to_presto
from sketches.sketch import Sketch

__all__ = [
    "Estimate",
    "Overlap",
    "Sketch",
    "build",
    "estimate",
    "from_bytes",
    "from_presto",
    "merge",
    "new_key",
    "overlap",
    "to_bytes",
    "to_presto",
]
