"""A registered model's quality in each chunk of time, from noisy counts by label and score."""

import math
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np

import hushql
from federated.classifier import CalibrationBin, Figure, Z
from gateway.doors.classifiers.histogram import counts_of, evaluation_of
from gateway.doors.classifiers.registering import PREFIX, STEPS, Registered
from mechanisms.arrays import Floats
from policy.calendar import Grain, chunks_between, next_chunk
from policy.errors import Refused, did_you_mean
from rewriter.spelling import spell_name

Json = Mapping[str, Any]
MOST_CHUNKS = 400
_SURELY = 3
"""Standard deviations, of noise and of chance together, by which a change must stand out."""
_LEAST_CHANGE = {"auc": 0.02, "observed_over_predicted": 0.1, "shift": 0.1}
_UNKNOWN = Figure(None, None)


@dataclass(frozen=True)
class Watched:
    """Each interval is for the noise, and for the chance in who had the outcome."""

    period: date
    rows: float
    auc: Figure
    observed: Figure
    """The share of positives."""
    predicted: float | None
    observed_over_predicted: Figure
    shift: Figure
    """Of the mean log-odds, since the first period."""
    drift: list[str]
    """The figures that have moved since the first period."""
    calibration: list[CalibrationBin]


def registered_in(schema: Json, name: str) -> tuple[Registered, Json]:
    known = {
        each["name"].lower()[len(PREFIX) :]: each
        for each in schema["rollups"]
        if each["name"].startswith(PREFIX)
    }
    if not (rollup := known.get(name.lower())):
        hint = did_you_mean(name, known) or "The owner can run: hushql model register HOME MODEL_FILE"
        raise Refused(f"No model is registered as {name[:80]!r}.", hint)
    return Registered.of(rollup["name"], rollup["sql"]), rollup


def periods_of(rollup: Json, first: date | None, last: date | None) -> dict[date, str]:
    """The chunks to watch, each with its condition. By default they are those that the rollup has sealed."""
    sealed = [date.fromisoformat(day) for day in rollup.get("sealed_chunks") or ()]
    if sealed:  # Earlier chunks were sealed before the model was registered.
        first, last = max(first or sealed[0], sealed[0]), last or sealed[-1]
    if not (rollup.get("time") and first and last and first <= last):
        raise Refused(
            "No chunk in this time has been sealed since the model was registered.",
            "Ingest the next one. For open chunks, give --from and --to.",
        )
    grain: Grain = rollup["time"]["chunk"]
    if (last - first).days > 366 * MOST_CHUNKS or len(
        chunks := chunks_between(first, last, grain)
    ) > MOST_CHUNKS:
        raise Refused(f"That is over {MOST_CHUNKS} chunks.", "Narrow it with --from and --to.")
    column = spell_name(rollup["time"]["column"])
    return {
        each: f"{column} >= DATE '{each}' AND {column} < DATE '{next_chunk(each, grain)}'" for each in chunks
    }


def rehearse(
    dry_run: Callable[[str], Json], queries: Mapping[date, str]
) -> tuple[dict[date, Json], list[str]]:
    """The dry runs of the chunks that can be answered, and a note for each other, such as a skipped month."""
    planned, refused = {}, dict[date, Refused | hushql.Refused]()
    for day, sql in queries.items():
        try:
            planned[day] = dry_run(sql)
        except (Refused, hushql.Refused) as refusal:
            refused[day] = refusal
    if not planned:
        raise refused[max(refused)]
    return planned, [
        f"{day} is left out. {textwrap.shorten(why.message, 120)}" for day, why in refused.items()
    ]


def watch(steps: range, answers: Mapping[date, Json]) -> list[Watched]:
    log_odds = (np.array(steps) + 0.5) / STEPS
    found: list[Watched] = []
    base: dict[str, tuple[float, float]] = {}
    for period, answer in answers.items():
        # Every figure is a ratio, of the rows as the seal's bound weighs them.
        value, variance = _trimmed(*counts_of(answer, steps, clipping=False))
        rows, evaluation = float(value.sum()), evaluation_of(value, variance, np.arange(len(steps) + 1.0))
        bins = zip(_chance(log_odds).tolist(), evaluation.calibration, strict=True)
        calibration = [CalibrationBin(score, each.examples, each.positive_share) for score, each in bins]
        if rows <= 0:
            found.append(Watched(period, 0, _UNKNOWN, _UNKNOWN, None, _UNKNOWN, _UNKNOWN, [], calibration))
            continue
        own = _figures(value, variance, log_odds, evaluation.auc)
        base = own | base
        shift = own["shift"][0] - base["shift"][0], own["shift"][1] + base["shift"][1]
        drift = [name for name in _LEAST_CHANGE if name in own and _has_moved(name, own[name], base[name])]
        predicted = float(value.sum(axis=0) @ _chance(log_odds) / rows)
        found.append(
            Watched(
                period,
                rows,
                _shown(*own["auc"], 0, 1) if "auc" in own else _UNKNOWN,
                _shown(*own["observed"], 0, 1),
                predicted,
                _shown(*own["observed_over_predicted"], 0),
                _shown(*shift),
                drift,
                calibration,
            )
        )
    return found


def _trimmed(value: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """Without the bins at either end that hold only noise."""
    real = np.flatnonzero(value.sum(axis=0) > np.maximum(2.5 * np.sqrt(variance.sum(axis=0)), 0.5))
    kept = np.isin(np.arange(value.shape[1]), range(real[0], real[-1] + 1) if len(real) else ())
    return value * kept, variance * kept


def _figures(
    value: Floats, variance: Floats, log_odds: Floats, auc: Figure
) -> dict[str, tuple[float, float]]:
    """Each with its variance."""
    spread, positive = variance + np.maximum(value, 0), np.array([[0.0], [1.0]]) * np.ones_like(value)

    def ratio(top: Floats, bottom: Floats) -> tuple[float, float]:
        whole = max(float((bottom * value).sum()), 1e-9)
        own = float((top * value).sum()) / whole
        return own, float((spread * (top - own * bottom) ** 2).sum()) / whole**2

    ones = np.ones_like(value)
    found = {
        "observed": ratio(positive, ones),
        "observed_over_predicted": ratio(positive, ones * _chance(log_odds)),
        "shift": ratio(ones * log_odds, ones),
    }
    wide = evaluation_of(value, spread, np.arange(len(log_odds) + 1.0)).auc
    if auc.value is not None and wide.interval:
        found["auc"] = auc.value, (max(auc.value - wide.interval[0], wide.interval[1] - auc.value) / Z) ** 2
    return found


def _has_moved(name: str, now: tuple[float, float], then: tuple[float, float]) -> bool:
    return abs(now[0] - then[0]) > max(_SURELY * math.sqrt(now[1] + then[1]), _LEAST_CHANGE[name])


def _shown(value: float, variance: float, low: float = -math.inf, high: float = math.inf) -> Figure:
    value, width = min(max(value, low), high), Z * math.sqrt(variance)
    return Figure(value, (max(value - width, low), min(value + width, high)))


def _chance(log_odds: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-log_odds)))
