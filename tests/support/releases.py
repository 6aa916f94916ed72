"""Hand-made pieces of a Plan, for testing what comes after the rewriter."""

from fractions import Fraction

from policy.types import DOUBLE, INTEGER, TEXT
from rewriter.plan import Domain, Key, Measure, Release, SealedMeasure, SealedSource, Statistic

KEY = (Key("k", TEXT),)
DOMAIN = Domain("SELECT 'a' AS k")


def count(name="n", **fields) -> Measure:
    return Measure(name, "count", INTEGER, label=name, **fields)


def total(name="x", **fields) -> Measure:
    return Measure(name, "sum", DOUBLE, label=name, **fields)


def release(*measures: Measure, **fields) -> Release:
    """Over open rows and without keys, unless told otherwise. Each measure is released as it is."""
    statistics = tuple(
        Statistic(f"s_{m.name}", "quantile" if m.kind == "histogram" else "total", (m.name,))
        for m in measures
    )
    defaults = {"name": "r", "keys": (), "domain": None, "rows_sql": "rows", "sealed": None}
    return Release(**defaults | {"measures": measures, "statistics": statistics} | fields)


def sealed(overlap=1, clipped_people=0.0, starved=False, **bounds: int) -> SealedSource:
    measures = {
        name: SealedMeasure((), Fraction(bound), clipped_people, clipped_people * bound, starved)
        for name, bound in bounds.items()
    }
    return SealedSource("rollup", "cells", measures, {}, overlap)
