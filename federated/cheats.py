"""Invalid reports, for the demo and the tests to show that each kind is rejected."""

from collections.abc import Callable

import numpy as np

from hushql.device import field
from hushql.device.field import Elements
from hushql.device.sharing import Layout


def _voting(*votes: int) -> Callable[[Layout], Elements]:
    def cheat(layout: Layout) -> Elements:
        size = int(layout.sizes[0])
        return _with_cells(layout, field.from_signed([*votes, *[0] * (size - len(votes))]))

    return cheat


def _with_cells(layout: Layout, cells: Elements) -> Elements:
    """The first block holds `cells`, and all else in the report is as an honest device would make it."""
    vector = layout.vector([0] * layout.blocks)
    vector[layout.y[: len(cells)]] = field.multiply(cells, vector[layout.y[:1]])
    vector[layout.x[: len(cells)]] = cells
    return vector


def _off_by_one(place: Callable[[Layout], int]) -> Callable[[Layout], Elements]:
    def cheat(layout: Layout) -> Elements:
        shift = np.arange(layout.length) == place(layout)
        return field.add(layout.vector([0] * layout.blocks), shift.astype(np.uint64))

    return cheat


CHEATS: dict[str, Callable[[Layout], Elements]] = {
    "two 1s": _voting(1, 1),
    "a 2": _voting(2),
    "a -1": _voting(-1),
    "a 2 and a -1": _voting(2, -1),
    "random cells": lambda layout: _with_cells(layout, field.random(int(layout.sizes[0]))),
    "B off by one": _off_by_one(lambda layout: int(layout.masks[4, -1])),
    "leader's share shifted": _off_by_one(lambda layout: int(layout.x[1])),
}
"""Each makes a report's vector. The first block needs two cells or more."""
