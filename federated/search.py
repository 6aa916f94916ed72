"""Frequent strings, found four bits at a time. Everything here reads noisy counts only.

Privacy: a device reports in one stage, picked at random, so the whole search costs it epsilon once.
"""

import numpy as np

from federated.totals import NoisyCounts
from hushql.device.config import BRANCHES, FINAL_SHARE, Search

MOST_PREFIXES = 256
_SURVIVES = 6
_IS_STORED = 30


def next_stage(search: Search, counts: NoisyCounts, epsilon: float) -> Search:
    """Extends the frequent prefixes. If there are none, the last stage follows, and only counts devices."""
    largest = np.argsort(-counts.value, kind="stable")[:MOST_PREFIXES]
    cells = [int(cell) for cell in largest if counts.value[cell] >= _SURVIVES / epsilon]
    prefixes = sorted(f"{search.prefixes[cell // BRANCHES]}{cell % BRANCHES:x}" for cell in cells)
    stage = search.stage + 1 if prefixes else 2 * search.length
    return search.model_copy(update={"stage": stage, "prefixes": tuple(prefixes)})


def frequent_strings(search: Search, counts: NoisyCounts, epsilon: float) -> tuple[list[str], NoisyCounts]:
    """The strings that stand out, and their counts scaled up to all devices. A last count pools the rest."""
    texts = {
        int(cell): _text(search.prefixes[cell])
        for cell in np.flatnonzero(counts.value[:-1] >= _IS_STORED / epsilon)
    }
    found = {cell: text for cell, text in texts.items() if text is not None}
    places = np.full(search.cells, len(found))
    places[list(found)] = np.arange(len(found))
    value, noise = (np.bincount(places, part).astype(np.float64) for part in (counts.value, counts.variance))
    sampling = np.maximum(value, 0) * (1 - FINAL_SHARE)
    return list(found.values()), NoisyCounts(value / FINAL_SHARE, (noise + sampling) / FINAL_SHARE**2)


def _text(spelled: str) -> str | None:
    try:
        text = bytes.fromhex(spelled).rstrip(b"\0").decode()
    except UnicodeDecodeError:  # No honest device spells it.
        return None
    return None if "\0" in text else text
