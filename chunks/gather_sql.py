"""The queries that read a release's open rows and sealed cells. Each begins with the keys, as `k<i>`."""

from collections.abc import Sequence

from chunks import measure_sql
from policy.types import quote_name
from rewriter.plan import OWNER, RUN, WEIGHT, Measure, Release, SealedSource


def has_own_scan(measure: Measure) -> bool:
    """Whether an owner has several entries in one group, which the scan for totals has no room for."""
    return measure.kind == "histogram" or (measure.kind == "distinct" and not measure.once_per_group)


def _rows(release: Release, measures: Sequence[Measure]) -> str:
    values = [f"{measure_sql.value_of(measure)} AS v{index}" for index, measure in enumerate(measures)]
    columns = [*measure_sql.key_columns(release.keys), f"{OWNER} AS owner", *values]
    return f"(SELECT {', '.join(columns)} FROM ({release.rows_sql}))"


def _ranked(sql: str, pick_key: bytes, columns: Sequence[str]) -> str:
    return f"SELECT *, {measure_sql.pick_rank(pick_key, columns)} AS rank FROM ({sql})"


def open_totals(release: Release, measures: Sequence[Measure], pick_key: bytes) -> str:
    """A row per owner and key: `owner`, `a<i>` for each measure, and `rank` if anything is picked."""
    grouped = [*measure_sql.key_names(release.keys), "owner"]
    amounts = []
    for index, measure in enumerate(measures):
        if measure.kind == "distinct":
            amount = f"MIN(v{index})"
        else:
            amount = measure_sql.total_of(measure, f"v{index}")
        amounts.append(
            f"CAST({amount} AS DOUBLE) AS a{index}" if measure.kind == "sum" else f"{amount} AS a{index}"
        )
    sql = (
        f"SELECT {', '.join(grouped + amounts)} FROM {_rows(release, measures)} GROUP BY {', '.join(grouped)}"
    )
    picks = (release.keys and release.domain is None) or any(each.kind == "distinct" for each in measures)
    return _ranked(sql, pick_key, ["owner", *grouped[:-1]]) if picks else sql


def open_entries(release: Release, measure: Measure, pick_key: bytes) -> str:
    """A row per owner, key and `value`: a bin with its `rows`, or a distinct value with its `rank`."""
    keys = measure_sql.key_names(release.keys)
    grouped = ", ".join([*keys, "owner"])
    rows = f"FROM {_rows(release, [measure])} WHERE v0 IS NOT NULL GROUP BY ALL"
    if measure.kind == "histogram":
        return (
            f'SELECT {grouped}, {measure_sql.bin_of("v0", measure.bits)} AS value, COUNT(*) AS "rows" {rows}'
        )
    return _ranked(f"SELECT {grouped}, v0 AS value {rows}", pick_key, ["owner", *keys, "value"])


def term_column(place: int, term: int) -> str:
    return f"t{place}_{term}"


def sealed_totals(release: Release, sealed: SealedSource) -> str:
    """A row per key and `run`: its `weight`, and for each term a sum or a list of packed cells."""
    columns = [
        *measure_sql.key_columns(release.keys),
        f"CAST({RUN} AS BIGINT) AS run",
        f"COALESCE(SUM({WEIGHT}), 0) AS weight",
    ]
    for place, measure in enumerate(release.measures):
        for index, term in enumerate(sealed.measures[measure.name].terms):
            stored = f"cells.{quote_name(term.column)}"
            if measure.kind in ("distinct", "histogram"):
                total = f"list(CAST({stored} AS BLOB))"
            else:
                total = f"COALESCE(SUM(CAST({stored} AS BIGINT)), 0)"
            columns.append(f"{total} AS {term_column(place, index)}")
    # The sensitivity covers the runs that the plan names, so no other may count.
    runs = ", ".join(map(str, sealed.grids))
    return (
        f"SELECT {', '.join(columns)} FROM ({sealed.cells_sql}) AS cells WHERE {RUN} IN ({runs}) GROUP BY ALL"
    )
