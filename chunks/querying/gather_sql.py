"""The queries that read a release's open rows and sealed cells. Each begins with the keys, as `k<i>`."""

from collections.abc import Sequence

from chunks.bounding import measure_sql
from policy.types import TEXT, quote_name
from rewriter.plan import BAND, RUN, SUBJECT, WEIGHT, Measure, Release, SealedSource


def has_own_scan(measure: Measure) -> bool:
    """Whether a subject has several entries in one group, which the scan for totals has no room for."""
    return measure.kind == "histogram" or (measure.kind == "distinct" and not measure.once_per_group)


def _rows(release: Release, measures: Sequence[Measure], *, coded: bool) -> str:
    """The open rows. With `coded`, text keys may be ENUMs, which group faster but must never be hashed."""
    values = [f"{measure_sql.value_of(measure)} AS v{index}" for index, measure in enumerate(measures)]
    keys, rows = measure_sql.key_columns(release.keys), release.rows_sql
    if coded and release.tuned:
        rows = release.tuned.sql
        for place, key in enumerate(release.keys):
            keys[place] = f"{quote_name(key.name)} AS k{place}" if key.type == TEXT else keys[place]
    return f"(SELECT {', '.join([*keys, f'{SUBJECT} AS subject', *values])} FROM ({rows}))"


def open_totals(release: Release, measures: Sequence[Measure]) -> str:
    """A row per subject and key: `subject`, and `a<i>` for each measure."""
    grouped = [*measure_sql.key_names(release.keys), "subject"]
    amounts = []
    for index, measure in enumerate(measures):
        if measure.kind == "distinct":
            amount = f"MIN(v{index})"
        else:
            amount = measure_sql.total_of(measure, f"v{index}")
        amounts.append(f"{amount} AS a{index}")
    rows = _rows(release, measures, coded=True)
    return f"SELECT {', '.join(grouped + amounts)} FROM {rows} GROUP BY {', '.join(grouped)}"


def only_adds_up(release: Release) -> bool:
    """Whether `open_totals` has nothing but counts and sums, which `tally` groups faster than DuckDB does."""
    return all(measure.adds_up or has_own_scan(measure) for measure in release.measures)


def open_rows(release: Release, measures: Sequence[Measure]) -> str:
    """`open_totals` before it is grouped: `a<i>` is what the row adds, and is absent if every row counts."""
    certain = release.work.never_null if release.work else ()
    amounts = [
        f"{measure_sql.row_amount(each, f'v{index}')} AS a{index}"
        for index, each in enumerate(measures)
        if each.kind == "sum" or each.name not in certain
    ]
    columns = [*measure_sql.key_names(release.keys), "subject", *amounts]
    return f"SELECT {', '.join(columns)} FROM {_rows(release, measures, coded=True)}"


def open_entries(release: Release, measure: Measure, pick_key: bytes) -> str:
    """The keys, `subject` and `value`: each row for a histogram, else each different one with its `rank`."""
    keys = measure_sql.key_names(release.keys)
    rows = _rows(release, [measure], coded=measure.kind == "histogram")
    entries = f"{', '.join([*keys, 'subject'])}, v0 AS value FROM {rows} WHERE v0 IS NOT NULL"
    if measure.extreme:
        return f"SELECT {entries.replace('v0 AS value', f'{measure.extreme}(v0) AS value', 1)} GROUP BY ALL"
    if measure.kind == "histogram":
        return f"SELECT {entries}"
    rank = measure_sql.pick_rank(pick_key, ["subject", *keys, "value"])
    return f"SELECT *, {rank} AS rank FROM (SELECT DISTINCT {entries})"


def term_column(place: int, term: int) -> str:
    return f"t{place}_{term}"


def sealed_totals(release: Release, sealed: SealedSource) -> str:
    """A row per key, `run` and `band`: its `weight`, and for each term a sum or a list of packed cells."""
    columns = [
        *measure_sql.key_columns(release.keys),
        f"CAST({RUN} AS BIGINT) AS run",
        f"CAST({BAND} AS BIGINT) AS band",
        f"COALESCE(SUM({WEIGHT}), 0) AS weight",
    ]
    for place, measure in enumerate(release.measures):
        kept = sealed.measures[measure.name]
        for index, term in enumerate(kept.terms + kept.sizes):
            stored = f"cells.{quote_name(term.column)}"
            if index == 0 and not measure.adds_up:
                total = f"list(CAST({stored} AS BLOB))"
            else:
                total = f"COALESCE(SUM(CAST({stored} AS BIGINT)), 0)"
            columns.append(f"{total} AS {term_column(place, index)}")
    # The sensitivity covers the runs that the plan names, so no other may count.
    runs = ", ".join(map(str, sealed.grids))
    return (
        f"SELECT {', '.join(columns)} FROM ({sealed.cells_sql}) AS cells WHERE {RUN} IN ({runs}) GROUP BY ALL"
    )
