"""One paid column of noisy values, with what it means and the time that it covers, and its stored form."""

import base64
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from gateway.answering.results.drawing import Bound, Drawing
from gateway.answering.results.measured import Measured
from gateway.answering.results.span import Floats, Span
from gateway.answering.results.statistics import Centred, DrawnQuantile, ReleasedColumn, Total
from gateway.answering.shares import selects_keys
from policy.lazy import once_for_each
from rewriter import tree
from rewriter.meaning import KEYS, digest, key_digest
from rewriter.plan import Meaning, Measure, Release, Statistic

NO_PERIOD = -1
VALUE, NOISE, LOW, HIGH, EVIDENCE = range(5)
"""The rows of a total's numbers. A quantile has its `too_few` as NOISE, and its interval as LOW and HIGH."""


@dataclass(frozen=True)
class Measurement:
    version: int
    """The dataset's, when it was taken."""
    epsilon: float
    """That of a query which would be as accurate, with all of its columns."""
    mechanism: str
    key_names: list[str]
    timed: list[int]
    periods: list[list[date]]
    """The chunks that its keys at the places `timed` can't tell apart."""
    whole: bool
    """Every row is in one of its groups, or in its pool."""
    selected: bool
    """Its keys are not all that there are, so the rows of any other may belong anywhere."""
    is_open: bool
    has_literals: bool
    """Its keys may be texts or numbers from the query. An erasure deletes these two kinds."""
    source: str
    """Tells whether a bound still means what it meant."""
    drawing: Drawing | None
    doubts: dict[str, Any]
    """The fields of a `Total` that hold for all groups."""
    of_release: dict[str, Any]
    """Those of `Measured`."""
    keys: pa.Table
    period: list[int]
    """For each key."""
    numbers: Floats
    """A column for each key, and perhaps a last for all other rows."""
    centred: Floats | None = None
    """If the total was drawn as a `Centred`: like `numbers` for its residual, then a row for each centre."""

    @property
    def has_pool(self) -> bool:
        return len(self.numbers[VALUE]) > len(self.period)

    def stored(self) -> dict[str, Any]:
        return vars(self) | {
            "periods": [list(map(date.toordinal, period)) for period in self.periods],
            "drawing": self.drawing and vars(self.drawing) | {"bound": vars(self.drawing.bound)},
            "keys": _packed_keys(self.keys),
            "numbers": _packed(self.numbers),
            "centred": None if self.centred is None else _packed(self.centred),
        }

    @classmethod
    def read(cls, stored: dict[str, Any]) -> "Measurement":
        drawing, centred = stored["drawing"], stored.get("centred")
        numbers = _unpacked(stored["numbers"]).reshape(5, -1)
        return replace(
            cls(**stored),
            periods=[[date.fromordinal(chunk) for chunk in period] for period in stored["periods"]],
            drawing=drawing and Drawing(**drawing | {"bound": Bound(**drawing["bound"])}),
            keys=pa.ipc.open_stream(base64.b64decode(stored["keys"])).read_all(),
            numbers=numbers,
            centred=_unpacked(centred).reshape(-1, numbers.shape[1]) if centred else None,
        )


@once_for_each
def _packed_keys(keys: pa.Table) -> str:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, keys.schema) as writer:
        writer.write_table(keys)
    return base64.b64encode(sink.getvalue()).decode()


def _packed(numbers: Floats) -> str:
    return base64.b64encode(numbers.astype("<f8").tobytes()).decode()


def _unpacked(text: str) -> Floats:
    return np.frombuffer(base64.b64decode(text), "<f8")


def topic_of(meaning: Meaning, conditions: Iterable[tree.Expr], name: str) -> str:
    return digest(meaning.rows, sorted(set(map(digest, conditions))), meaning.values.get(name, KEYS))


def source_of(release: Release, name: str) -> str:
    sealed = release.sealed.measures.get(name) if release.sealed else None
    return digest(release.rows_sql is None, sealed and (sealed.bound, sealed.banded, sealed.blind))


class _Filing:
    """What the measurements of one meaning have in common."""

    def __init__(self, meaning: Meaning) -> None:
        periods: dict[tuple[object, ...], list[date]] = {}
        for chunk, values in meaning.chunks.items():
            periods.setdefault(values, []).append(chunk)
        self.numbers = {values: number for number, values in enumerate(periods)}
        self.periods = list(periods.values())
        self.key_names = [key_digest(key) for key in meaning.keys]
        self.shape = f"{self.key_names}, {self.periods}"
        self.topics = {name: topic_of(meaning, meaning.conditions, name) for name in (*meaning.values, KEYS)}
        texts = any(key.type.kind not in ("boolean", "date", "timestamp") for key in meaning.keys)
        self.literal_keys = texts and bool(tree.find(tree.Lit, *meaning.keys))
        self.literal_filters = texts and bool(tree.find(tree.Lit, *meaning.conditions))


_filing = once_for_each(_Filing)


def measurements_of(
    release: Release, measured: Measured, version: int, epsilon: float, mechanism: str
) -> Iterator[tuple[str, str, Measurement]]:
    """Each with its topic, and the key under which it replaces an earlier one."""
    meaning = release.meaning
    if not (meaning and measured.groups):
        return
    filing = _filing(meaning)
    of_time = zip(*(measured.keys[place].to_pylist() for place in meaning.timed), strict=True)
    listed = len(measured.keys) if release.keys else 1
    period = [filing.numbers.get(values, NO_PERIOD) for values in of_time] if meaning.timed else [0] * listed
    lists_all = release.at_rest and not (release.at_rest.pool_sql or selects_keys(release))
    selected = bool(release.keys and not (release.domain or lists_all))
    whole = (not selected or measured.groups > listed) and not release.noisy
    has_literals = filing.literal_keys or bool(release.domain and filing.literal_filters)
    columns = {name: numbers_of(total) for name, total in measured.totals.items()}
    columns |= {name: numbers_of(quantile) for name, quantile in measured.quantiles.items()}
    if selects_keys(release) and not (release.at_rest or release.noisy):  # Listed keys may have no rows.
        columns[KEYS] = np.zeros((5, measured.groups))
    for name in (name for name in columns if name in meaning.values or name == KEYS):
        total = measured.totals.get(name)
        doubts = ("starved", "overflows", "per_person", "lacks_rows") if total else ()
        centred = total.centred if total else None
        yield filing.topics[name], f"({filing.shape}, {epsilon!r}, {mechanism!r})", Measurement(
            version, epsilon, mechanism, filing.key_names, list(meaning.timed),
            filing.periods, whole and not (total and total.lacks_rows), selected, meaning.is_open,
            has_literals, source_of(release, name), total.drawing if total else None,
            {each: np.asarray(getattr(total, each)).item() for each in doubts},
            {each: getattr(measured, each) for each in ("withheld_people", "misses_rows", "leaves_rows_out")},
            measured.keys, period, columns[name],
            np.vstack((numbers_of(centred.residual), *centred.centres)) if centred else None,
        )  # fmt: skip


def numbers_of(column: Total | DrawnQuantile) -> Floats:
    if isinstance(column, Total):
        rows = column.value, column.noise, column.clipping.low, column.clipping.high, column.evidence
    else:
        rows = column.found.value, column.too_few, column.found.low, column.found.high, column.evidence
    numbers = np.empty((len(rows), len(rows[VALUE])))
    for place, row in enumerate(rows):
        numbers[place] = row
    return numbers


def as_total(
    measure: Measure, numbers: Floats, doubts: dict[str, Any], centred: Floats | None = None
) -> Total:
    clipping = Span(numbers[LOW], numbers[HIGH])
    total = Total(measure, numbers[VALUE], numbers[NOISE], clipping, numbers[EVIDENCE], **doubts)
    if centred is None:
        return total
    return replace(total, centred=Centred(tuple(centred[5:]), as_total(measure, centred, doubts)))


def as_quantile(statistic: Statistic, measure: Measure, numbers: Floats) -> DrawnQuantile:
    found = ReleasedColumn(numbers[VALUE], numbers[LOW], numbers[HIGH])
    return DrawnQuantile(statistic, measure, found, numbers[EVIDENCE], numbers[NOISE] > 0)
