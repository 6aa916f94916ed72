"""Median relative error, half-width and interval coverage at epsilon 1, over runs and result cells."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, geometric_mean, median
from typing import Any

from benchmarks import cdnow_accuracy
from benchmarks.side_by_side.workload import CDNOW, DISTINCT_COUNTS, TPCH, ingested, plain_duckdb, tpch_policy
from chunks.sealing.command import seal
from chunks.store.home import Home
from gateway.answer import answer
from gateway.answering.quotes.request import QueryRequest
from gateway.dataset import Dataset
from policy.calendar import chunks_between, next_chunk
from tests.support.queries import key_of

Exact = dict[str, dict[tuple[Any, ...], list[float]]]


@dataclass
class Score:
    """A withheld group counts as an error of 100%."""

    errors: list[float] = field(default_factory=list)
    covered: list[bool] = field(default_factory=list)
    half_widths: list[float] = field(default_factory=list)
    """Relative to the exact answer. A cell without an interval has an infinite one."""

    @property
    def error(self) -> float:
        return median(self.errors)

    @property
    def half_width(self) -> float:
        return median(self.half_widths)

    @property
    def coverage(self) -> float:
        return fmean(self.covered or [0])

    def __str__(self) -> str:
        width = f" ±{self.half_width:8.3%}" if self.half_widths else ""
        return f"{self.error:9.4%}{width} (covered {self.coverage:4.0%})"


def tpch_exact(db: Any) -> Exact:
    return {
        name: {key_of(row, keys): list(map(float, row[keys:])) for row in db.execute(sql).fetchall()}
        for name, (keys, sql) in TPCH.items()
    }


def cdnow_exact(file: Path) -> Exact:
    with cdnow_accuracy.plain_purchases(file) as db:
        return {
            name: {key_of(row, keys): [float(row[-1])] for row in db.execute(sql).fetchall()}
            for name, (keys, sql) in CDNOW.items()
        }


def score(home: Home, exact: Exact, runs: int, scores: dict[str, Score] | None = None) -> dict[str, Score]:
    scores = scores or {name: Score() for name in exact}
    with Dataset(home, keep_hot=True) as dataset:
        for name, groups in exact.items():
            keys, sql = (TPCH | CDNOW)[name]
            for _ in range(runs):
                found = answer(dataset, None, QueryRequest(sql=sql, fresh=True))
                rows = zip(found["rows"], found["intervals"], strict=True)
                cells = {key_of(row, keys): list(zip(row, ends, strict=True))[keys:] for row, ends in rows}
                for key, values in groups.items():
                    for want, (have, ends) in zip(
                        values, cells.get(key, [(0, None)] * len(values)), strict=True
                    ):
                        scores[name].errors.append(abs(have - want) / abs(want))
                        scores[name].covered += [ends[0] <= want <= ends[1]] if ends else []
                        width = (ends[1] - ends[0]) / 2 / abs(want) if ends else math.inf
                        scores[name].half_widths.append(width)
    return scores


def error_ratio(scores: Mapping[str, Score], others: Mapping[str, Score]) -> float:
    """Distinct counts aside, which sealed time answers by sketch."""
    names = [name for name in scores if name not in DISTINCT_COUNTS]
    return geometric_mean(scores[name].error / others[name].error for name in names)


def month_by_month(files: Mapping[str, Path], runs: int) -> None:
    """Eighty separate seals, as an owner would make them, against one."""
    exact = tpch_exact(plain_duckdb(files))
    with ingested(tpch_policy("0d"), files) as home:
        once = score(home, exact, runs)
    columns = {"sealed at once": once}
    for protect in ("person", "person_per_chunk"):
        with ingested(tpch_policy(protect=protect), files) as home:
            time = home.policy.tables["orders"].time
            for month in chunks_between(time.first, time.last, "month"):
                seal(home, before=next_chunk(month, "month"))
            columns[f"monthly, {protect}"] = score(home, exact, runs)
    print("      " + "".join(f"{title:>38}" for title in columns))
    for name in exact:
        print(f"  {name:<4}" + "".join(f"{scores[name]!s:>38}" for scores in columns.values()))
    print("      " + "".join(f"{error_ratio(scores, once):>32.1f} times" for scores in columns.values()))
