"""The noisy vote: a class is drawn in proportion to exp(epsilon * its votes / (2 k)).

Privacy: if each voter is fitted on one chunk's rows alone and a person is in at most k chunks, the person
changes at most k votes (a chunk without rows abstains). Each class's count then moves by at most k either
way, so this is the exponential mechanism with a spread of 2 k. The rows' draws compose.
"""

from mechanisms.arrays import Ints
from mechanisms.exponential import draw, rate_for, weigh


def noisy_votes(votes: Ints, epsilon: float, most_chunks: int) -> list[int]:
    """A class for each row of `votes`. All rows together cost `epsilon`."""
    rate = rate_for(epsilon, 2 * most_chunks * len(votes), len(votes))
    return [draw(weigh(-counts, rate)) for counts in votes]
