"""Reads a public population table: a row for every cell, or a row for every level of every feature.

It may hold those for each of several periods.
"""

import itertools
import math
from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal

import numpy as np

from chunks.querying.engine import QuerySession
from chunks.store.catalog import Period
from gateway.text.periods import parse_period
from learning.propensity import Grid, Population
from policy.calendar import chunk_of, next_chunk
from policy.errors import BadInput, TooLarge, did_you_mean
from policy.model import PEOPLE, Weights
from policy.types import quote_name, quote_value
from rewriter.facts import Facts
from rewriter.plan import rows_table

MOST_CELLS = 10_000
MOST_TERMS = 300
_MOST_ROWS = 1_000_000
_MARGINS_AGREE = 0.02
_PERIOD = "period"

Levels = tuple[tuple[str, ...], ...]
Key = tuple[str | None, ...]


def grid_of(weights: Weights, levels: Levels) -> Grid:
    labels = [feature.label for feature in weights.features]
    terms = tuple(tuple(map(labels.index, term)) for term in weights.interactions)
    return Grid(tuple(map(len, levels)), terms)


def describe_cell(weights: Weights, key: Sequence[str | None]) -> str:
    pairs = zip(weights.features, key, strict=True)
    return ", ".join(f"{feature.label} = {level}" for feature, level in pairs if level is not None)


def period_column(facts: Facts, weights: Weights) -> str | None:
    """The population's column that is named `period`, like the table's time or chunk, or else holds dates."""
    known, clock = facts.tables.get(weights.population), facts.policy.tables[weights.table].time
    features = {feature.label.lower() for feature in weights.features}
    others = {name.lower(): name for name in (known.columns if known else ()) if name.lower() not in features}
    names = [_PERIOD, *([clock.column.lower(), clock.chunk] if clock else [])]
    dated = [name for name in others.values() if known and clock and known.columns[name].is_time]
    return next(iter([others[name] for name in names if name in others] + dated), None)


def read_periods(session: QuerySession, facts: Facts, weights: Weights) -> dict[Period, list[str]]:
    """The population's periods in order, each with the ways in which its column spells it."""
    table, clock = weights.population, facts.policy.tables[weights.table].time
    if not (column := period_column(facts, weights)):
        return {}
    if not clock:
        raise BadInput(
            f"The population {table} has a period, but {weights.table} has no time column of its own.",
            f"Give it one, or take {column} out of the population.",
        )
    found: dict[Period, list[str]] = {}
    listed = f"SELECT DISTINCT CAST({quote_name(column)} AS VARCHAR) FROM {rows_table(table)}"
    for (text,) in session.public_values(listed, _MOST_ROWS):
        try:
            first, last = parse_period((text or "NULL").partition(" ")[0])
        except BadInput as error:
            raise BadInput(f"In {table}.{column}: {error.message}", error.hint) from None
        end = next_chunk(chunk_of(last, clock.chunk), clock.chunk) - timedelta(days=1)
        found.setdefault(Period(chunk_of(first, clock.chunk), end), []).append(text)
    periods = sorted(found, key=lambda period: period.first)
    for one, other in itertools.pairwise(periods):
        if one.meets(other):
            raise BadInput(
                f"The periods {found[one][0]} and {found[other][0]} of {table} share a chunk.",
                f"Give a population for each {clock.chunk}, or for whole ones.",
            )
    return {period: found[period] for period in periods}


def read_population(
    session: QuerySession, facts: Facts, weights: Weights, period: Sequence[str] = ()
) -> tuple[Levels, Population]:
    """`period` is an entry of `read_periods`, if that has any."""
    table, people = weights.population, _people(session, facts, weights, period)
    by_feature = zip(*people, strict=True)
    levels = tuple(tuple(sorted({level for level in seen if level is not None})) for seen in by_feature)
    _check_levels(levels, facts, weights)
    filled = {len(key) - key.count(None) for key in people}
    if filled == {len(levels)}:
        if missing := [key for key in itertools.product(*levels) if key not in people]:
            raise BadInput(
                f"The population {table} lacks {len(missing):,} of its cells, such as "
                f"{describe_cell(weights, missing[0])}.",
                f"Add a row for each, with 0 {PEOPLE} where there is nobody.",
            )
        cells = np.array([people[key] for key in itertools.product(*levels)])
        return levels, Population(grid_of(weights, levels).margins(cells), cells)
    if filled != {1}:
        raise BadInput(
            f"The population {table} mixes cells with margins, or has a row without features.",
            "Fill in every feature in every row, or for margins exactly one in each.",
        )
    if weights.interactions:
        raise BadInput(f"{table} holds margins, and `interactions` need cells.", "Give cells, or drop them.")
    counts = {(place, level): n for key, n in people.items() for place, level in enumerate(key)}
    margins = [np.array([counts[place, level] for level in own]) for place, own in enumerate(levels)]
    totals = np.array([margin.sum() for margin in margins])
    if totals.min() < (1 - _MARGINS_AGREE) * totals.max():
        raise BadInput(
            f"The margins in {table} have unequal totals, from {totals.min():,.0f} to {totals.max():,.0f}.",
            "List every level of every feature.",
        )
    return levels, Population([margin * totals.mean() / margin.sum() for margin in margins])


def _people(session: QuerySession, facts: Facts, weights: Weights, period: Sequence[str]) -> dict[Key, float]:
    table, known = weights.population, facts.tables.get(weights.population)
    empty = BadInput(f"The population {table} holds nobody.", f"Run: hushql ingest HOME {table}=FILE")
    if known is None or not known.covered:
        raise empty
    spelled = {column.lower(): column for column in known.columns}
    wanted = [*(feature.label for feature in weights.features), PEOPLE]
    for name in wanted:
        if name.lower() not in spelled:
            raise BadInput(f"The population {table} has no column {name}.", did_you_mean(name, known.columns))
    *features, count = (quote_name(spelled[name.lower()]) for name in wanted)
    items = ", ".join(f"NULLIF(CAST({feature} AS VARCHAR), '')" for feature in features)
    people: dict[Key, float] = {}
    sql = f"SELECT {items}, {count} FROM {rows_table(table)}"
    if column := period_column(facts, weights):
        sql += f" WHERE CAST({quote_name(column)} AS VARCHAR) IN ({', '.join(map(quote_value, period))})"
    for row in session.public_values(sql, _MOST_ROWS):
        key, amount = row[:-1], row[-1]
        if type(amount) not in (int, float, Decimal) or not 0 <= amount <= 10**12:
            place = describe_cell(weights, key)
            raise BadInput(f"In {table}, `{PEOPLE}` is no count where {place}.", "Give a number, 0 or more.")
        if key in people and len(known.columns) == len(wanted) + bool(column):  # With more, cells are finer.
            raise BadInput(
                f"The population {table} lists {describe_cell(weights, key)} twice.",
                f"Ingesting adds rows. Give each population its `{_PERIOD}` in a column, or pass --replace.",
            )
        people[key] = people.get(key, 0) + float(amount)
    if not sum(people.values()):
        raise empty
    return people


def _check_levels(levels: Levels, facts: Facts, weights: Weights) -> None:
    declared = {name.lower(): column for name, column in facts.policy.tables[weights.table].columns.items()}
    for feature, own in zip(weights.features, levels, strict=True):
        column = declared.get(feature.sql.lower())
        values = [value for value in (column and column.values) or () if type(value) in (str, int)]
        lacking = [str(value) for value in values if str(value) not in own]
        if lacking or not own:
            raise BadInput(
                f"The population {weights.population} has no cell for {feature.label}"
                f"{' = ' + lacking[0] if lacking else ''}.",
                f"Add its rows, with 0 {PEOPLE} where there is nobody.",
            )
    grid = grid_of(weights, levels)
    terms = sum(math.prod(grid.sizes[feature] - 1 for feature in term) for term in grid.terms)
    if math.prod(grid.sizes) > MOST_CELLS or terms > MOST_TERMS:
        raise TooLarge(
            f"The features make {math.prod(grid.sizes):,} cells and {terms:,} terms; the limits are "
            f"{MOST_CELLS:,} and {MOST_TERMS}.",
            "Use fewer features, or coarser levels.",
        )
