"""The wait after a charge: what it costs, and holding the answer or its failure back until it ends.

Privacy: what happens before the charge is public. After it, the work's time plus the delay is private by
mechanisms/delay.py, and when and how the request ends follows from that sum alone: a time-out too, and the
step of `pad_seconds`. Callers store, log and count only after the wait, or another request could see it.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from decimal import ROUND_UP, Context, Decimal

from chunks.querying.engine import too_large
from mechanisms import measurements
from mechanisms.allowance import Allowance, float_at_most
from mechanisms.cost import Cost, pure_cost
from mechanisms.delay import Added, Delay
from policy.errors import TooLarge
from policy.model import Limits

_UNNOTICED_SECONDS = 0.005
MODEL_PATIENCE = 10.0
"""Seconds. A model is fitted seldom, so its accuracy is worth a longer wait than a query's."""
_PART_OF_THE_LIMIT = 4
_STOPPING_SECONDS = 0.25
"""For interrupted work to end in."""
_EPSILONS = [Decimal(digit).scaleb(power) for power in range(-9, 3) for digit in (1, 2, 5)]
"""For a refusal to suggest."""
_EXACT = Context(prec=120, rounding=ROUND_UP)

SLEEP: ContextVar[Callable[[float], object]] = ContextVar("sleep", default=time.sleep)
"""The audit sets it for itself, to read a wait without sitting it out. No request, flag or policy can."""


@dataclass
class Wait:
    added: Added = field(default_factory=Added)
    share: Decimal = Decimal(0)
    """Of the request's epsilon."""
    epsilon: Decimal = Decimal(0)

    @property
    def delay(self) -> Delay:
        """What to expect. `waiting` pays for the one that is drawn."""
        return Delay(self.added, float_at_most(self.epsilon))

    def cover(self, added: Added, limits: Limits) -> None:
        """Raises the price. Released values may do so too, since the delay is drawn after the work."""
        added, longest = Added(*map(max, self.added, added)), limits.seconds / _PART_OF_THE_LIMIT
        if added.price and (mean := replace(self.delay, added=added).mean) > longest:
            enough = (each for each in _EPSILONS if Delay(added, float(each * self.share)).mean <= longest)
            needed = next(enough, None)
            more = f"Ask with an epsilon of {needed:f} or more, or simplify" if needed else "Simplify"
            raise TooLarge(
                f"At this epsilon, hiding the {duration(added.price)} that one person can add would take a "
                f"wait of {duration(mean)}, and the limit is {duration(longest)}.",
                f"{more} the query. The owner can raise `limits.seconds`.",
            )
        self.added = added

    def rest_of(self, epsilon: Decimal) -> Decimal:
        return _EXACT.multiply(epsilon, 1 - self.share) if self.share else epsilon

    @property
    def cost(self) -> Cost:
        return pure_cost(self.epsilon)

    def explained(self) -> list[str]:
        if not self.share:
            return []
        return [
            f"Delay: epsilon {float(self.epsilon):.4g}, for a wait of about {duration(self.delay.mean)}, "
            f"as one person can add up to {duration(self.added.price)}"
        ]


def plan_wait(added: Added, epsilon: Decimal, limits: Limits, patience: float = 1.0) -> Wait:
    """From public facts alone, before the charge. The wait takes its share of `epsilon`."""
    if not added.price:
        return Wait()
    percent = 1
    # To keep the mean wait within so many seconds, it takes up to so many percent of epsilon.
    for wanted, most in ((_UNNOTICED_SECONDS, 10), (patience, 50), (math.inf, 90)):
        wanted = min(wanted, limits.seconds / _PART_OF_THE_LIMIT)
        while percent < most and Delay(added, float(epsilon) * percent / 100).mean > wanted:
            percent += 1
    share = Decimal(percent) / 100
    wait = Wait(Added(), share, _EXACT.multiply(epsilon, share))
    wait.cover(added, limits)
    return wait


@contextmanager
def waiting(wait: Wait, allowance: Allowance, deadline: Callable[[], float], step: float) -> Iterator[None]:
    """Around all that reads private data. `deadline` tells when that is interrupted, in `time.monotonic`."""
    if not wait.share:
        yield
        return
    allowance, began, failure = allowance.take(wait.epsilon), time.monotonic(), None
    try:
        yield
    except Exception as error:
        failure = error
    delay = measurements.delay(wait.added, allowance)
    end = time.monotonic() + delay.draw()
    if end >= deadline():
        # Interrupted work stops at a moment that depends on the rows, so a new wait starts safely after it.
        # Work that overruns even that was sure to time out, so only one of the two draws ever tells anything.
        end, failure = max(time.monotonic(), deadline() + _STOPPING_SECONDS) + delay.draw(), too_large()
    if step:
        end += -(end - began) % step
    SLEEP.get()(max(0, end - time.monotonic()))
    if failure:
        raise failure


def longest_request(limits: Limits) -> float:
    """Seconds: the public half, the rest with the longest wait, and padding."""
    return (2 + 2 / _PART_OF_THE_LIMIT) * limits.seconds + _STOPPING_SECONDS + limits.pad_seconds


def duration(seconds: float) -> str:
    seconds = float(f"{seconds:.2g}")
    size, unit = next(((s, u) for s, u in ((1, "s"), (1e-3, "ms")) if seconds >= s), (1e-6, "µs"))
    return f"{seconds / size:,g} {unit}"
