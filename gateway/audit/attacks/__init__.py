"""Every attack. A new one is a `Crowd`, a `Pair` or any `Attack`, in a module that is listed here."""

from gateway.audit.attacks import clock, keys, models, signals, summaries, totals, weights
from gateway.audit.lab import Attack

ATTACKS: tuple[Attack, ...] = (
    *totals.ATTACKS,
    *keys.ATTACKS,
    *signals.ATTACKS,
    *clock.ATTACKS,
    *summaries.ATTACKS,
    *models.ATTACKS,
    *weights.ATTACKS,
)
