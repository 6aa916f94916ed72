"""Which strings fit the noisy answers about their bytes. It reads released counts alone.

The bytes of a string are taken as a Markov chain, and each answer as evidence on one of them. What is sure of
all other strings sets the chain's chances, since frequent names tend to share their beginnings and alphabet.
"""

import string
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from mechanisms.arrays import Floats, Ints

_SURE = 0.9
_LEAST_CHANCE = 2e-5
"""Of a spelling that is tried against the bucket's hash. There can be no more than its inverse of those."""
_PULL_OF_ALPHABET, _PULL_OF_LETTERS, _PULL_OF_PAIRS = 60, 30, 3
"""Each level of the chain's chances counts as so many sightings at the next, more particular level."""
_MOST_NATS = 25


def _alphabet() -> Floats:
    weights = np.full(256, 0.004)
    for letters, weight in (
        (bytes(range(0x80, 0xF5)), 0.02),
        (string.printable.encode()[:95], 0.1),
        (string.digits.encode() + b" _-/", 0.4),
        (string.ascii_lowercase.encode() + b".", 1),
    ):
        weights[list(letters)] = weight
    weights[0] = 0
    return np.asarray(weights / weights.sum())


_ALPHABET = _alphabet()


@dataclass
class Candidate:
    """A frequent string of which the bucket and the length are known."""

    bucket: int
    length: int
    devices: float
    evidence: Floats = field(init=False)
    """By place and byte, the logarithm of its likelihood."""

    def __post_init__(self) -> None:
        self.evidence = np.zeros((self.length, 256))

    def learn(self, place: int, devices: Floats, noise: float) -> None:
        """`devices` has an estimate for each remainder of the byte, and `noise` is the scale of each draw."""
        scale = np.hypot(noise, self.devices / 12)  # The string's own size is uncertain too.
        # A cell above the expected size is no worse a fit than one that meets it.
        short, over = np.maximum(self.devices - devices, 0) / scale, np.abs(devices) / scale
        nats = np.log1p(short) - short - np.log1p(over) + over
        self.evidence[place] += np.clip(nats, -_MOST_NATS, _MOST_NATS)[np.arange(256) % len(devices)]

    def likelihoods(self) -> Floats:
        return np.asarray(np.exp(self.evidence - self.evidence.max(axis=1, keepdims=True)) + 1e-30)

    def sure_bytes(self) -> Ints:
        """By its own evidence alone, and -1 for the others."""
        chances = self.likelihoods() * _ALPHABET
        return np.where(chances.max(axis=1) > _SURE * chances.sum(axis=1), chances.argmax(axis=1), -1)


class Speller:
    """One candidate's chances, given its evidence and the other candidates' sure bytes."""

    def __init__(self, candidate: Candidate, others: Sequence[Ints]) -> None:
        seen = np.full((len(others), max([candidate.length, *map(len, others)]) + 1), -1)
        seen[:, 0] = 0
        for row, sure in zip(seen, others, strict=True):
            row[1 : len(sure) + 1] = sure
        found = np.bincount(seen[seen > 0], minlength=256) + _PULL_OF_ALPHABET * _ALPHABET
        anywhere = _after(seen[:, :-1], seen[:, 1:], found / found.sum(), _PULL_OF_LETTERS)
        self._steps: list[Floats] = []
        """For each place: by the byte before it, the chance of each byte."""
        rest = np.ones(256)
        for place, likelihood in reversed(list(enumerate(candidate.likelihoods()))):
            step = _after(seen[:, place], seen[:, place + 1], anywhere, _PULL_OF_PAIRS) * (likelihood * rest)
            rest = step.sum(axis=1)
            self._steps.insert(0, step / rest[:, None])
            rest /= rest.max()

    def doubts(self) -> Floats:
        """The entropy of each place's byte."""
        chances, doubts = np.eye(256)[0], []
        for step in self._steps:
            chances = chances @ step
            doubts.append(-float(chances @ np.log(chances + 1e-300)))
        return np.array(doubts)

    def spellings(self) -> list[tuple[bytes, float]]:
        """All that are likely enough to try, with their chances, the likeliest first."""
        starts, chances = np.zeros((1, 1), np.uint8), np.ones(1)
        for step in self._steps:
            useful = np.flatnonzero(step[np.unique(starts[:, -1])].max(axis=0, initial=0) > _LEAST_CHANCE)
            longer = chances[:, None] * step[:, useful][starts[:, -1]]
            rows, columns = np.nonzero(longer > _LEAST_CHANCE)
            starts = np.column_stack((starts[rows], useful[columns].astype(np.uint8)))
            chances = longer[rows, columns]
        return [(starts[row, 1:].tobytes(), float(chances[row])) for row in np.argsort(-chances)]


def _after(before: Ints, after: Ints, prior: Floats, pull: float) -> Floats:
    """By byte, the chances of the next one."""
    known = (before >= 0) & (after >= 0)
    pairs, sightings = np.unique(before[known] * 256 + after[known], return_counts=True)
    counts = pull * np.broadcast_to(prior, (256, 256))
    counts[pairs // 256, pairs % 256] += sightings
    return np.asarray(counts / counts.sum(axis=1, keepdims=True))
