"""Every attack. A new one is a game of `games.py` or any `Attack`, in a module that is listed here."""

from gateway.audit.attacks import (
    centres,
    clock,
    estimates,
    home,
    keys,
    models,
    people,
    published,
    reuse,
    signals,
    summaries,
    totals,
    weights,
)
from gateway.audit.lab import Attack

ATTACKS: tuple[Attack, ...] = (
    *totals.ATTACKS,
    *centres.ATTACKS,
    *estimates.ATTACKS,
    *people.ATTACKS,
    *reuse.ATTACKS,
    *keys.ATTACKS,
    *signals.ATTACKS,
    *clock.ATTACKS,
    *summaries.ATTACKS,
    *models.ATTACKS,
    *weights.ATTACKS,
    *published.ATTACKS,
    *home.ATTACKS,
)
