"""Frequent strings in seven stages. Everything here reads noisy counts only.

The first stage finds the frequent buckets of a hash, and the second the lengths in each. Four stages then ask
for many bytes of every such string at once, where they are least sure. The last counts the spellings that fit
the answers and the hash, so a wrong one finds no devices.

Privacy: a device reports in `turns` stages, picked at random, so the search costs it that many times a
stage's epsilon. A string is published only as a function of noisy counts.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from federated.spelling import Candidate, Speller
from federated.totals import NoisyCounts
from hushql.device.config import STAGE_SHARES, Questions, Search
from hushql.device.encoding import bucket_of
from mechanisms.arrays import Floats

MOST_CELLS = 2**15
MOST_STRINGS = 1000
_MOST_CANDIDATES = 400
_LAST = len(STAGE_SHARES) - 1
_MODULI = (91, 97, 101, 103)
"""Each tells all letters and digits apart, and any two of them all bytes."""
_IS_FREQUENT, _IS_A_LENGTH, _IS_SURE, _IS_STORED = 9, 6, 15, 9
"""In scales of the noise. It passes 6 once in 200 draws, 9 once in 3,000, and 15 once in 800,000."""
_PLENTY, _TOO_LITTLE = 22, 3
"""In the same scales, the weight of all answers to one question."""
_SETTLED = 0.02
"""The entropy under which a byte is not asked for."""
_TRIED = 5
_MOST_DOUBT = 18
"""With more entropy than this in all, no spelling is worth trying."""
_FEWEST_DEVICES = 8


@dataclass(frozen=True)
class Stage:
    search: Search
    devices: Floats
    """Its cells, scaled up to all devices."""
    noise: float
    """The scale of each aggregator's draw in them."""

    @classmethod
    def of(cls, search: Search, counts: NoisyCounts) -> "Stage":
        return cls(search, counts.value, counts.scale)


def next_stage(stages: Sequence[Stage]) -> Search:
    """If there is nothing left to ask, the last stage follows at once."""
    first, search = stages[0], stages[-1].search
    number, modulus, strings = search.stage + 1, search.longest + 1, list[str]()
    if number == 1:
        largest = np.argsort(-first.devices, kind="stable")[: min(MOST_CELLS // modulus, _MOST_CANDIDATES)]
        least = max(_IS_FREQUENT * first.noise, _FEWEST_DEVICES)
        frequent = (int(bucket) for bucket in largest if first.devices[bucket] >= least)
        questions = [Questions(bucket=bucket, length=0, places=(0,)) for bucket in frequent]
    else:
        modulus = _MODULI[(number - 2) % len(_MODULI)]
        noise = first.noise * STAGE_SHARES[0] / STAGE_SHARES[number]
        questions, strings = _carry_on(search.id, _candidates(stages), _LAST - number, modulus, noise)
    if questions:
        return Search.model_validate(
            search.model_dump() | {"stage": number, "questions": questions, "modulus": modulus}
        )
    return Search.model_validate(
        search.model_dump()
        | {"stage": _LAST, "questions": (), "strings": tuple(dict.fromkeys(strings))[:MOST_STRINGS]}
    )


def frequent_strings(search: Search, counts: NoisyCounts) -> tuple[list[str], NoisyCounts]:
    """The strings that stand out, and their counts. A last count pools the rest."""
    found = np.flatnonzero(counts.value[:-1] >= _IS_STORED * counts.scale)
    places = np.full(search.cells, len(found))
    places[found] = np.arange(len(found))
    value, variance = (
        np.bincount(places, part).astype(np.float64) for part in (counts.value, counts.variance)
    )
    return [search.strings[cell] for cell in found], NoisyCounts(value, variance)


def _candidates(stages: Sequence[Stage]) -> list[Candidate]:
    """With all that the stages have shown of each, the most frequent first."""
    buckets, lengths, *spelling = stages
    found = {}
    for asked, cells in zip(lengths.search.questions, _answers(lengths), strict=True):
        least = max(_IS_A_LENGTH * lengths.noise, min(cells.max() / 1.5, _IS_SURE * lengths.noise))
        kept = np.flatnonzero(cells >= least)
        for length in kept.tolist():
            devices = cells[length] * (1 + buckets.devices[asked.bucket] / cells[kept].sum()) / 2
            found[asked.bucket, length] = Candidate(asked.bucket, length, devices)
    for stage in spelling:
        answers = iter(_answers(stage))
        for asked in stage.search.questions:
            count = len(asked.places)
            for place in asked.places:
                found[asked.bucket, asked.length].learn(place - 1, next(answers) * count, stage.noise * count)
    return sorted(found.values(), key=lambda each: -each.devices)[:_MOST_CANDIDATES]


def _answers(stage: Stage) -> Floats:
    return stage.devices.reshape(-1, stage.search.modulus)


def _carry_on(
    search_id: str, candidates: list[Candidate], stages_left: int, modulus: int, noise: float
) -> tuple[list[Questions], list[str]]:
    """The next stage's questions, and the best spellings so far."""
    sure = [each.sure_bytes() for each in candidates]
    questions, room = [], MOST_CELLS // modulus * bool(stages_left)
    strings = [""] if any(each.length == 0 for each in candidates) else []
    for number, each in enumerate(candidates):
        unasked = ~each.evidence.any(axis=1)
        if not each.length or (unasked.all() and not room):
            continue
        speller = Speller(each, sure[:number] + sure[number + 1 :])
        doubts = speller.doubts()
        tried = speller.spellings() if doubts.sum() < _MOST_DOUBT else []
        fits = [pair for pair in tried if bucket_of(search_id, pair[0]) == each.bucket]
        for data, _ in fits[:_TRIED]:
            with suppress(UnicodeDecodeError):
                strings.append(data.decode())
        # One spelling in 16,384 fits the hash by chance, so one of this likelihood is right.
        if (fits and fits[0][1] > 0.01) or not room:
            continue
        unsure = max(int((doubts > _SETTLED).sum()), 1)
        due = math.ceil(((doubts > 1) & unasked).sum() / stages_left)
        count = min(max(due, int(each.devices / noise / _PLENTY), 1), each.length, room)
        count = min(count, unsure) if doubts.sum() > 1 else count
        if each.devices / count >= _TOO_LITTLE * noise:
            # Among equals the ends go first, as other strings may yet show the beginnings.
            order = np.argsort(-doubts - 0.02 * np.arange(each.length) * (doubts > 1), kind="stable")
            places = tuple(sorted(int(place) + 1 for place in order[:count]))
            questions.append(Questions(bucket=each.bucket, length=each.length, places=places))
            room -= count
    return questions, strings
