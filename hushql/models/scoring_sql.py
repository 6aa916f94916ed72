"""A model as one DuckDB expression of a row's columns. It is NULL where Python would stop."""

from itertools import pairwise

import duckdb
import numpy as np

from hushql.models.encoding import LARGEST, LARGEST_LOG, LARGEST_OFFSET, Floats, unit_change
from hushql.models.format import Design, ModelError, ModelFile, Variable, quoted


def scoring_sql(file: ModelFile, *, mean: bool = False, outcome: object = None) -> str:
    return _with_numbers_read(file.design, _score(file, mean, outcome))


def _score(file: ModelFile, mean: bool, outcome: object) -> str:
    design, weights = file.design, np.array(file.weights)
    names = list(map(str, design.target.levels))
    if outcome is not None and str(outcome) not in names:
        hint = f"Its classes are: {', '.join(names)}." if names else "Only a multinomial model takes one."
        raise ModelError(f"The model has no class {str(outcome)[:80]!r}.", hint)
    if file.method == "vote":
        if names:
            raise ModelError("A vote among several classes is too long for SQL.", "Fit it as `pooled`.")
        votes = (f"CAST({linear_sql(design, voter[0])} > 0 AS DOUBLE)" for voter in weights)
        return f"list_reduce([{', '.join(votes)}], lambda a, b: a + b) / {len(weights)}"
    rows = weights[0]
    if outcome is not None:
        own = rows[names.index(str(outcome))]
        return f"1 / ({' + '.join(_exp(linear_sql(design, row - own)) for row in rows)})"
    if names:
        odds = f"[{', '.join(linear_sql(design, row) for row in rows)}]"
        classes = ", ".join(_literal(level) for level in design.target.levels)
        known = f"{linear_sql(design, rows[0])} IS NOT NULL"
        return f"CASE WHEN {known} THEN [{classes}][list_position({odds}, list_max({odds}))] END"
    if design.classes:
        return f"1 / (1 + {_exp(linear_sql(design, -rows[0]))})"
    value = linear_sql(design, rows[0])
    if offset := design.offset:
        held = _clamped(f"({offset.sql})", offset.min, offset.max)
        value = f"({value} + {_clamped(held, -LARGEST_OFFSET, LARGEST_OFFSET)})"
    value = _clamped(value, *file.clip) if file.clip else value
    value = _exp(value) if design.has_log_link else value
    return f"{value} * {_literal(float(file.mean_factor))}" if mean and file.mean_factor != 1 else value


def linear_sql(design: Design, weights: Floats) -> str:
    """One linear predictor, from its weights on the encoded terms."""
    coefficients = iter((unit_change(design) @ weights).tolist())
    parts = [_literal(next(coefficients))]
    for feature in design.features:
        parts.append(_part(feature, [_literal(next(coefficients)) for _ in feature.terms]))
    return "(" + "\n + ".join(parts) + ")"


def _part(feature: Variable, coefficients: list[str]) -> str:
    if feature.kind == "category":
        branches = " ".join(f"WHEN {n} THEN {each}" for n, each in enumerate(["0", *coefficients]))
        return f"CASE {feature.known_sql} {branches} END"
    if feature.kind == "flag":
        return f"CASE WHEN ({feature.sql}) = 1 THEN {coefficients[0]} ELSE 0 END"
    low = -LARGEST if feature.min is None else feature.min
    high = LARGEST if feature.max is None else feature.max
    value = f"coalesce({feature.sql}, {_literal(float(feature.fill))})"
    return f"{coefficients[0]} * least(greatest({value}, {_literal(low)}), {_literal(high)})"


def _exp(value: str) -> str:
    return f"exp({_clamped(value, None, LARGEST_LOG)})"


def _clamped(value: str, low: float | None, high: float | None) -> str:
    """LEAST and GREATEST skip a NULL, which must stay one here."""
    held = value if low is None else f"greatest({value}, {_literal(low)})"
    held = held if high is None else f"least({held}, {_literal(high)})"
    return f"CASE WHEN {value} IS NOT NULL THEN {held} END"


def _literal(value: str | float) -> str:
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    text = repr(value)  # Without an exponent, SQL would read a decimal.
    return text if isinstance(value, int) or "e" in text else f"{text}e0"


def _with_numbers_read(design: Design, sql: str) -> str:
    """As in Python, a number may come as text, and one that is blank or not finite is NULL."""
    read = {}
    for name, column in design.inputs.items():
        cast = f"TRY_CAST({quoted(name)} AS {column.type})"
        if column.type == "DOUBLE":
            read[quoted(name)] = f"CASE WHEN isfinite({cast}) THEN {cast} END"
        elif column.type.startswith(("BIGINT", "DECIMAL")):
            read[quoted(name)] = cast
    text = sql.encode()  # The tokens' places count bytes.
    starts = [0, *(start for start, _ in duckdb.tokenize(sql)), len(text)]
    tokens = (text[start:end].decode() for start, end in pairwise(starts))
    return "".join(token.replace(bare := token.rstrip(), read.get(bare, bare), 1) for token in tokens)
