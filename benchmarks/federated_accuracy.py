"""The validity check's verdicts and the accuracy of federated statistics, against a prototype's figures.

    python -m benchmarks.federated_accuracy

The accuracy rows add up the devices' blocks directly, without encryption, and then take the real noise and
the real estimators. Errors are mean absolute errors. Exits with 1 if one is over 1.5 times the prototype's.
"""

import os
import sys
from collections.abc import Iterator
from decimal import Decimal

import numpy as np

from benchmarks.simulated_rounds import opened_totals, with_noise
from federated import check
from federated.cheats import CHEATS
from federated.classifier import Evaluation, evaluate
from federated.design import sending
from federated.search import Stage, frequent_strings, next_stage
from federated.totals import NoisyCounts, estimates
from gateway.demo.federated import exact_auc, sample
from hushql.device import field
from hushql.device.config import STAGE_SHARES, TICKETS, RoundConfig, Search, Statistic, digit_weights
from hushql.device.encoding import bucket_of, digits, stray_chance
from hushql.device.sharing import Layout
from mechanisms.histograms import NoisyHistograms, quantiles_from
from mechanisms.noise import Laplace, noisy_integers

SLACK = 1.5
DEVICES = 100_000
Row = tuple[str, float, float, bool]
"""What was measured, our figure, the prototype's, and whether ours is good enough."""

dice = np.random.default_rng()


def config_of(*statistics: dict, **more: object) -> RoundConfig:
    keys = {"leader_key": "1" * 64, "partner_key": "2" * 64}
    return RoundConfig.model_validate(
        {"id": "0" * 32, "table": "t", "statistics": statistics, "deadline": 0, **keys, **more}
    )


def histogram(cells: int, epsilon: float = 1, **more: object) -> RoundConfig:
    return config_of({"kind": "histogram", "levels": cells, "epsilon": epsilon}, **more)


def released(config: RoundConfig, totals: np.ndarray) -> list[NoisyCounts]:
    return estimates(config, field.to_signed(with_noise(config, totals)))


def error(name: str, errors: list[float], prototype: float) -> Row:
    mean = float(np.mean(np.abs(errors)))
    return name, mean, prototype, mean <= SLACK * prototype


def verdicts() -> Iterator[Row]:
    layout, count = Layout(histogram(40)), 10_000

    def checked(vectors: np.ndarray) -> tuple[int, np.ndarray]:
        ids, key = [os.urandom(16) for _ in vectors], os.urandom(32)
        theirs = field.random(vectors.size).reshape(vectors.shape)
        ours = field.subtract(vectors, theirs)
        z = field.add(check.sketch(layout, key, ids, ours), check.sketch(layout, key, ids, theirs))
        passed = check.accepted(
            check.leader_proof(layout, key, ids, ours, z), check.partner_proof(layout, key, ids, theirs, z)
        )
        return int(passed.sum()), field.add(field.total(ours[passed]), field.total(theirs[passed]))[layout.x]

    cells = dice.integers(40, size=count)
    accepted, totals = checked(np.array([layout.vector([cell]) for cell in cells]))
    exact = bool((totals == np.bincount(cells)).all())
    yield "honest reports accepted, with exact totals", accepted, count, accepted == count and exact
    for name, cheat in CHEATS.items():
        accepted, _ = checked(np.array([cheat(layout) for _ in range(count)]))
        yield f"of 10,000 accepted: {name}", accepted, 0, accepted == 0


def evaluated(counts: np.ndarray, mode: str, epsilon: float = 1) -> Evaluation:
    cells = NoisyCounts(counts.astype(float), np.zeros(len(counts)))
    if mode == "central":
        cells = NoisyCounts(
            noisy_integers(counts, 1, Laplace(epsilon)).astype(float), np.full(len(counts), 2 / epsilon**2)
        )
    elif mode == "distributed":
        [cells] = released(histogram(len(counts), epsilon), counts)
    elif mode == "local":
        config, size = histogram(len(counts), epsilon, noise="local"), len(counts) + 1
        redrawn = dice.binomial(counts, size * stray_chance(size, epsilon))
        [cells] = released(
            config, np.append(counts - redrawn, 0) + dice.multinomial(redrawn.sum(), [1 / size] * size)
        )
    halves = (
        NoisyCounts(*pair) for pair in zip(np.split(cells.value, 2), np.split(cells.variance, 2), strict=True)
    )
    return evaluate(*halves, np.linspace(0, 1, len(counts) // 2 + 1))


def classifier() -> Iterator[Row]:
    truths, counts = [], {20: [], 60: []}
    for _ in range(100):
        scores, labels = sample(DEVICES, dice)
        truths.append(exact_auc(scores, labels))
        for bins, found in counts.items():
            found.append(
                np.bincount(
                    np.minimum(scores * bins, bins - 1).astype(int) + bins * ~labels, minlength=2 * bins
                )
            )
    for mode, bins, epsilon, prototype in [
        ("no noise", 20, 1, 1.2e-3), ("no noise", 60, 1, 1.3e-4), ("central", 20, 1, 1.2e-3),
        ("central", 60, 1, 1.7e-4), ("distributed", 20, 1, 1.2e-3), ("distributed", 60, 1, 1.9e-4),
        ("local", 20, 5, 1.5e-3), ("local", 20, 3, 4.5e-3), ("local", 20, 1, 4.1e-2),
    ]:  # fmt: skip
        aucs = [evaluated(each, mode, epsilon).auc.value for each in counts[bins]]
        yield error(f"AUC, {mode}, {bins} bins, epsilon {epsilon}", np.subtract(aucs, truths), prototype)

    binned = evaluated(counts[20][0], "no noise").auc.value
    for mode, epsilon, prototype in (("distributed", 1, 0.96), ("local", 3, 0.98)):
        intervals = [evaluated(counts[20][0], mode, epsilon).auc.interval for _ in range(500)]
        covered = float(np.mean([low <= binned <= high for low, high in intervals]))
        yield f"coverage of the AUC's 95% interval, {mode}", covered, prototype, 1 - covered <= SLACK * 0.05

    pairs = [(evaluated(each, "distributed"), evaluated(each, "no noise")) for each in counts[20]]
    for name in ("precision", "recall", "accuracy"):
        errors = [
            getattr(a.thresholds[10], name).value - getattr(b.thresholds[10], name).value for a, b in pairs
        ]
        yield error(f"{name} at 0.5", errors, 1e-4)
    errors = [
        sum(
            abs(x.positive_share.value - y.positive_share.value) * y.examples
            for x, y in zip(a.calibration, b.calibration, strict=True)
        )
        / DEVICES
        for a, b in pairs
    ]
    yield error("calibration, weighted by size", errors, 2.4e-4)


def numbers() -> Iterator[Row]:
    values = np.rint(1000 * dice.beta(2, 5, DEVICES)).astype(int)
    third, held = Decimal("0.333333"), np.bincount(values)
    config = config_of(
        {"kind": "count", "epsilon": third},
        *({"kind": kind, "levels": 1000, "epsilon": third} for kind in ("sum", "squares")),
    )
    by_digit = [
        held @ np.array([digits(value**power, digit_weights(1000**power)) for value in range(len(held))])
        for power in (1, 2)
    ]
    draws = [released(config, np.concatenate([[DEVICES], *by_digit])) for _ in range(500)]
    count, first, second = np.array([[each.value[0] for each in draw] for draw in draws]).T
    yield error("mean", first / count - values.mean(), 0.045)
    yield error("variance, relative", (second / count - (first / count) ** 2) / values.var() - 1, 0.002)

    # As a round bins whole numbers from 0 to 1000 in at most 100 bins. One sample's error is mostly its own
    # rounding, so this takes many.
    edges, errors = np.arange(92) * 11 - 0.5, []
    for _ in range(100):
        values = np.rint(1000 * dice.beta(2, 5, DEVICES))
        [noisy] = released(histogram(91), np.histogram(values, edges)[0])
        [median], _, _ = quantiles_from(
            [NoisyHistograms(edges, noisy.value[None], noisy.variance[:1])], 0.5, np.zeros(1)
        )
        errors.append(np.rint(median) - np.median(values))
    yield error("median", errors, 0.33)


def search_once(words: list[str], held: np.ndarray) -> dict[str, float]:
    by_stage = dice.multinomial(held, np.array(STAGE_SHARES) / TICKETS)
    search, stages = Search(id=dice.bytes(16).hex(), value=["column", "word", "text"], longest=128), []
    buckets = np.array([bucket_of(search.id, word.encode()) for word in words])
    while True:
        rows = None if search.is_final else 1
        config = config_of(
            search=search, **sending(Decimal(1), [Statistic(kind="count")], search.cells, rows)
        )
        devices = by_stage[:, search.stage]
        if search.questions:  # All others have nothing to say.
            devices = devices * np.isin(buckets, [each.bucket for each in search.questions])
        if search.is_final:  # Only the listed strings are judged.
            devices = devices * np.isin(words, search.strings)
        kinds = (([{"word": words[n]}], devices[n]) for n in np.flatnonzero(devices))
        [counts] = estimates(config, field.to_signed(opened_totals(config, kinds)))
        if search.is_final:
            strings, found = frequent_strings(search, counts)
            return dict(zip(strings, found.value, strict=False))
        stages.append(Stage.of(search, counts))
        search = next_stage(stages)


def strings() -> Iterator[Row]:
    letters = dice.integers(97, 123, (100_000, 12), dtype=np.uint8)
    words = list(dict.fromkeys(row[: dice.integers(6, 13)].tobytes().decode() for row in letters))
    chances = np.arange(1, len(words) + 1) ** -1.1
    found_of_top, false, errors = [], 0, []
    for _ in range(10):
        held = dice.multinomial(10**6, chances / chances.sum())
        found = search_once(words, held)
        top = [n for n in np.argsort(-held)[:100] if words[n] in found]
        found_of_top.append(len(top))
        false += len(found.keys() - set(words))
        errors += [found[words[n]] / held[n] - 1 for n in top]
    mean = float(np.mean(found_of_top))
    yield "of the top 100 strings, found", mean, 99.9, mean >= 99.5
    yield "false strings", false, 0, false == 0
    yield error("their counts, relative", errors, 0.03)


def main() -> int:
    missed = False
    print(f"{'':52}{'hushql':>10}{'prototype':>11}")
    for rows in (verdicts, classifier, numbers, strings):
        for name, ours, prototype, good in rows():
            print(f"{name:52}{ours:10.5g}{prototype:11.5g}{'' if good else '  MISSED'}", flush=True)
            missed |= not good
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
