"""The exponential mechanism: candidate i is drawn in proportion to prior[i] * exp(-rate * penalty[i]).

Privacy: between neighbours, let the changes of all the penalties lie in an interval of width `spread` (the
sensitivity if they all move one way, else twice that). Then no probability changes by more than a factor of
exp(rate * spread). The logarithms of those factors also lie in an interval of that width, which makes a draw
at epsilon (epsilon ** 2 / 8)-zCDP (Cesar and Rogers, 2021). Three things keep that true on a computer:

- Penalties are integers, and the least is subtracted exactly, so a weight's relative error is under 1e-12.
  `rate_for` holds back enough epsilon to pay for that.
- No weight underflows: each is raised to exp(-600) times the largest. The largest log weight changes within
  the same interval as the others, so the raised ones do too.
- The draw follows the computed weights exactly, using integers from the operating system's generator.
"""

import secrets

import numpy as np

from mechanisms.arrays import Floats, Ints

_LOG_FLOOR = -600.0
_FLOAT_SLACK = 1e-11


def rate_for(epsilon: float, spread: float, draws: int = 1) -> float:
    """The rate at which `draws` draws, whose spreads add up to `spread`, cost `epsilon` together."""
    return max(0.0, epsilon * (1 - 1e-12) - draws * _FLOAT_SLACK) / spread


def weigh(penalties: Ints, rate: float, log_prior: Floats | None = None) -> Floats:
    """Each candidate's weight. The prior must be public and span no more than about 600."""
    logs = (penalties - penalties.min()) * -rate
    if log_prior is not None:
        logs += log_prior - log_prior.max()
        logs -= logs.max()
    return np.asarray(np.exp(np.maximum(logs, _LOG_FLOOR)))


def draw(weights: Floats) -> int:
    """An index, with probability exactly proportional to its weight."""
    # Propose by the weights rounded up to integers, and reject the part that the rounding added.
    scaled = np.ldexp(weights, 61 - len(weights).bit_length() - int(np.frexp(weights.max())[1]))
    tickets = np.ceil(scaled).astype(np.int64)
    ends = np.cumsum(tickets)
    while True:
        index = int(np.searchsorted(ends, secrets.randbelow(int(ends[-1])), side="right"))
        numerator, denominator = float(scaled[index]).as_integer_ratio()
        if secrets.randbelow(denominator * int(tickets[index])) < numerator:
            return index
