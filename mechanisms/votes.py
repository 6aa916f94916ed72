"""The noisy vote: a class is drawn in proportion to exp(epsilon * its votes / sensitivity).

Privacy: if one person moves the votes by at most `sensitivity` in L1, then the changes of any two classes
differ by at most that much. So this is the exponential mechanism with that spread.
"""

from mechanisms.arrays import Ints
from mechanisms.exponential import draw, rate_for, weigh


def noisy_vote(votes: Ints, epsilon: float, sensitivity: int) -> int:
    return draw(weigh(-votes, rate_for(epsilon, sensitivity)))
