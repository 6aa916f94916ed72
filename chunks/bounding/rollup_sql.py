"""The steps of sealing one rollup, each as one SELECT over the tables that earlier steps made.

    TOTALS        a row per subject and cell: amount `a<i>` of each measure i
    CHUNK_NORMS   a row per subject and chunk: `cells`, and the L1 norm `n<i>`
    RUN_NORMS     a row per subject: `cells`, the norm `n<i>` over the run, and `top<i>`, the largest chunk's
    scales(i)     only for the subjects that measure i clips, a row per chunk: `norm`, and how much is `kept`
    CELLS         a row per cell, numbered, with the first band of each total
    SLOTS         a row per cell and band (`mechanisms.bands`), whose `slot` is cell * MOST_BANDS + band

Privacy: every step up to the last GROUP BY of a cell reads one subject's rows and the released bounds, and
nothing else. So a subject adds integers that no other subject can influence, and whose L1 norm is within the
chunk bound in each chunk and within the run bound over all. The cells are exact sums of those integers.
The bands of a count or a sum divide those integers. Those of a sketch or a histogram hold further values and
rows, such that the first n + 1 bands are within RATIO ** n times the bounds.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping

from chunks.bounding import measure_sql
from chunks.bounding.clipping import on_grid
from chunks.bounding.measure_sql import number
from mechanisms.bands import MOST_BANDS, RATIO
from mechanisms.bounds import ladder
from mechanisms.grid import grid_of
from mechanisms.keys import SEALED_MAX_CELLS, WEIGHT_UNIT
from policy.types import DATE, INTEGER, SqlType
from rewriter.facts import SealedBound
from rewriter.plan import CHUNK, SUBJECT, Measure, RollupPlan
from rewriter.portable import portable_rank

TOTALS = "seal_totals"
CHUNK_NORMS = "seal_chunk_norms"
RUN_NORMS = "seal_run_norms"
CELLS = "seal_cells"
SLOTS = "seal_slots"


def scales(index: int) -> str:
    return f"seal_scales_{index}"


def own_measures(plan: RollupPlan) -> dict[int, Measure]:
    """Those with a bound of their own, by their place."""
    return {index: measure for index, measure in enumerate(plan.measures) if measure.scaled_like is None}


def _list(*parts: str | Iterable[str]) -> str:
    return ", ".join(item for part in parts for item in ([part] if isinstance(part, str) else part))


def _bands(bound: SealedBound) -> int:
    return MOST_BANDS if bound.banded else 1


def _is_float_sum(measure: Measure) -> bool:
    return measure.kind == "sum" and not measure_sql.sums_exactly(measure.type)


def rung_counts(column: str, whole: bool) -> str:
    """`mechanisms.bounds.rung_counts` of a column of RUN_NORMS, as rows of (rung, people)."""
    heights = ladder(whole)
    listed = f"CAST('{heights.tolist()}' AS DOUBLE[])"  # one literal, which parses far faster than 400
    rungs = f"SELECT unnest(range({len(heights)})) AS rung, unnest({listed}) AS height"
    return f"""
        SELECT rung, COUNT(*)
        FROM (SELECT LEAST({column}, {number(heights[-1])}) AS norm FROM {RUN_NORMS} WHERE {column} > 0)
        ASOF JOIN ({rungs}) ON norm <= height
        GROUP BY rung"""


def _share(amount: str, total: str, allowance: str, window: str) -> str:
    """Splits a whole allowance in proportion to amounts, by rounding their running total."""
    running = f"SUM({amount}) OVER ({window} ROWS UNBOUNDED PRECEDING)"
    return (
        f"(floor({running} / {total} * {allowance}) - floor(({running} - {amount}) / {total} * {allowance}))"
    )


class RollupSql:
    def __init__(self, plan: RollupPlan, pick_key: bytes) -> None:
        self._plan = plan
        self._salt = hashlib.sha256(pick_key).hexdigest()[:16]
        self._cell = ["chunk", *measure_sql.key_names(plan.dimensions)]
        self._own = own_measures(plan)
        self._place = {measure.name: index for index, measure in enumerate(plan.measures)}

    def _rows(self) -> str:
        values = (f"{measure_sql.value_of(each)} AS v{i}" for i, each in enumerate(self._plan.measures))
        columns = _list(
            f"{SUBJECT} AS subject, {CHUNK} AS chunk", measure_sql.key_columns(self._plan.dimensions), values
        )
        return f"(SELECT {columns} FROM ({self._plan.rows_sql}))"

    def _order(self, **more: SqlType) -> str:
        """A subject's cells or pairs in the order to keep them. The columns themselves break ties.

        It reads nothing of other people. The key keeps it unrelated to the values and to the sketches' hash.
        """
        types = [DATE, *(key.type for key in self._plan.dimensions)]
        columns = dict(zip(self._cell, types, strict=True)) | more
        return (
            f"ORDER BY {_list(portable_rank(self._salt, [('subject', INTEGER), *columns.items()]), columns)}"
        )

    def _with_slot(self, relation: str, *columns: str) -> str:
        same = " AND ".join(f"c.{name} IS NOT DISTINCT FROM r.{name}" for name in self._cell)
        listed = _list(f"c.cell * {MOST_BANDS} + band AS slot", (f"r.{name}" for name in columns))
        return f"SELECT {listed} FROM ({relation}) AS r JOIN {CELLS} AS c ON {same}"

    def totals(self) -> str:
        columns = []
        for index, measure in enumerate(self._plan.measures):
            total = measure_sql.total_of(measure, f"v{index}")
            columns.append(f"{measure_sql.clamped(total) if _is_float_sum(measure) else total} AS a{index}")
            if measure.once_per_group:
                columns.append(f"MIN(v{index}) AS person{index}")
        return f"SELECT {_list('subject', self._cell, columns)} FROM {self._rows()} GROUP BY ALL"

    def chunk_norms(self) -> str:
        norms = (
            f"{measure_sql.limb_sum(f'abs(a{i})')} AS n{i}"
            if _is_float_sum(measure)
            else f"CAST(SUM(abs(a{i})) AS DOUBLE) AS n{i}"
            for i, measure in self._own.items()
        )
        return f"SELECT {_list('subject, chunk, COUNT(*) AS cells', norms)} FROM {TOTALS} GROUP BY subject, chunk"

    def run_norms(self) -> str:
        """These choose the bounds and find whom to look at. The clipping itself doesn't rely on them."""
        norms = (
            f"{measure_sql.limb_sum(measure_sql.clamped(f'n{i}')) if each.kind == 'sum' else f'SUM(n{i})'}"
            f" AS n{i}, MAX(n{i}) AS top{i}"
            for i, each in self._own.items()
        )
        return f"SELECT {_list('subject, SUM(cells) AS cells', norms)} FROM {CHUNK_NORMS} GROUP BY subject"

    def scales(self, index: int, bound: SealedBound) -> str:
        """In units of the grid: first each chunk is cut to its bound, then all of them to the run's."""
        per_unit = number(2.0**-bound.grid)
        chunk, run = (
            number(on_grid(limit, bound.grid) * 2.0**-bound.grid) for limit in (bound.chunk, bound.run)
        )
        # A subject's chunks are added as integers, so their order is of no consequence.
        chunks = f"""
            SELECT subject, chunk, n{index} * {per_unit} AS norm, LEAST(n{index} * {per_unit}, {chunk}) AS cut
            FROM {CHUNK_NORMS} WHERE n{index} > 0"""
        over = f"""
            SELECT subject, CAST(SUM(CAST(ceil(cut) AS BIGINT)) AS DOUBLE) AS total FROM chunks
            GROUP BY subject HAVING total > {run} OR MAX(norm) > {chunk}"""
        allowance = f"LEAST(total, {run})"
        if self._plan.measures[index].kind == "histogram":
            kept = f"LEAST(cut, {_share('cut', 'total', allowance, 'PARTITION BY subject ORDER BY chunk')})"
        else:
            kept = f"cut * ({allowance} / GREATEST(total, 1))"
        # As in `mechanisms.bands.place`. Just under 1, a share can't round a larger amount to a smaller one.
        size = f"LEAST(GREATEST(norm / NULLIF(kept, 0), 1), {RATIO ** (_bands(bound) - 1)})"
        rise = f"LEAST(GREATEST(({size} / pow({RATIO}, band) - 1) / {RATIO - 1}, 0), {number(1 - 2**-20)})"
        return f"""
            WITH chunks AS NOT MATERIALIZED ({chunks})
            SELECT *, CAST(floor(log2({size}) / 2) AS BIGINT) AS band, {rise} AS rise
            FROM (SELECT subject, chunk, norm, {kept} AS kept FROM chunks JOIN ({over}) USING (subject))"""

    def lost(self, index: int, bound: SealedBound) -> str:
        """What lies above the bounds, and the absolute total."""
        return f"""
            SELECT (SELECT COALESCE(SUM(norm - kept), 0) FROM {scales(index)}) * {number(2.0**bound.grid)},
                   COALESCE(SUM(n{index}), 0)
            FROM {CHUNK_NORMS}"""

    def _weighted_totals(self) -> str:
        """TOTALS, with each subject's WEIGHT_UNIT shared among at most SEALED_MAX_CELLS of their cells."""
        rows = (
            f"{TOTALS} JOIN (SELECT subject, CAST(cells AS BIGINT) AS cells FROM {RUN_NORMS}) USING (subject)"
        )
        picked = f"row_number() OVER (PARTITION BY subject {self._order()}) <= {SEALED_MAX_CELLS}"
        return f"""
            SELECT *, {WEIGHT_UNIT} // cells AS weight FROM {rows} WHERE cells <= {SEALED_MAX_CELLS}
            UNION ALL
            SELECT *, CASE WHEN {picked} THEN {WEIGHT_UNIT // SEALED_MAX_CELLS} ELSE 0 END
            FROM {rows} WHERE cells > {SEALED_MAX_CELLS}"""

    def _units(self, bounds: Mapping[str, SealedBound]) -> Iterator[tuple[str, int, str, str]]:
        """For each column of totals: its name, its `scales`, a subject's units, and their upper part."""
        for index, measure in enumerate(self._plan.measures):
            bound, lead = bounds[measure.name], self._place[measure.scaled_like or measure.name]
            if not (measure.adds_up or bound.banded):
                continue
            name, grid = (f"t{index}", bound.grid)
            if not measure.adds_up:
                name, grid = f"size{index}", grid_of(bound.run, counting=True)
            # A count that shares another's bound is safe only while it is the smaller of the two.
            amount = f"a{index}" if lead == index else f"LEAST(a{index}, a{lead})"
            factor = f"COALESCE(s{lead}.kept / s{lead}.norm, 1) * {number(2.0**-grid)}"
            units = f"CAST(trunc(CAST({amount} AS DOUBLE) * ({factor})) AS BIGINT)"
            yield name, lead, units, f"CAST(trunc({units} * s{lead}.rise) AS BIGINT)"

    def cells(self, bounds: Mapping[str, SealedBound]) -> str:
        """A row per cell, numbered in stored order, with the first band of each column of totals."""
        totals, joins = [], {}
        for name, lead, units, raised in self._units(bounds):
            first = f"WHEN s{lead}.band IS NULL THEN {units} WHEN s{lead}.band = 0 THEN {units} - {raised}"
            totals.append(f"CAST(SUM(CASE {first} ELSE 0 END) AS BIGINT) AS {name}")
            joins[lead] = f"LEFT JOIN {scales(lead)} AS s{lead} USING (subject, chunk)"
        columns = _list(self._cell, "COUNT(*) AS people, CAST(SUM(weight) AS BIGINT) AS weight", totals)
        source = " ".join([f"({self._weighted_totals()})", *joins.values()])
        return f"""
            SELECT row_number() OVER (ORDER BY {_list(self._cell)}) AS cell, *
            FROM (SELECT {columns} FROM {source} GROUP BY ALL)"""

    def _upper_bands(self, lead: int, bounds: Mapping[str, SealedBound]) -> str:
        """Rows of `slot` and the totals that are clipped with measure `lead`, for the subjects above it."""
        amounts = {
            name: f"CASE step WHEN 1 THEN {raised} ELSE {units} - {raised} END AS {name}"
            for name, its_lead, units, raised in self._units(bounds)
            if its_lead == lead
        }
        rows = f"""
            SELECT {_list(self._cell, "band + step AS band", amounts.values())}
            FROM {TOTALS} JOIN {scales(lead)} AS s{lead} USING (subject, chunk), range(2) steps(step)
            WHERE s{lead}.band + step > 0 AND (step = 0 OR rise > 0)"""
        return self._with_slot(rows, *amounts)

    def slots(self, bounds: Mapping[str, SealedBound], packed: Mapping[str, str]) -> str:
        """Each cell with its bands. `packed` names, for each sketch or histogram, a table of it by `slot`."""
        names = [name for name, *_ in self._units(bounds)]
        parts = [f"SELECT {_list(f'cell * {MOST_BANDS} AS slot', names)} FROM {CELLS}"]
        parts += [self._upper_bands(i, bounds) for i, each in self._own.items() if bounds[each.name].banded]
        parts += [f"FROM {table}" for table in packed.values()]
        totals = [f"CAST(COALESCE(SUM({name}), 0) AS BIGINT) AS {name}" for name in names]
        totals += [f"any_value({name}) AS {name}" for name in packed]
        firsts = (f"CASE band WHEN 0 THEN {name} ELSE 0 END AS {name}" for name in ("people", "weight"))
        return f"""
            SELECT {_list(self._cell, f"slot % {MOST_BANDS} AS band", firsts)}, totals.*
            FROM (SELECT slot, {_list(totals)} FROM ({" UNION ALL BY NAME ".join(parts)}) GROUP BY 1) totals
            JOIN {CELLS} ON cell = slot // {MOST_BANDS}"""

    def kept_values(self, index: int, bound: SealedBound) -> str:
        """Rows of (slot, value). The first band has a subject's first pairs, and each further one the next."""
        owned = _list("subject", self._cell)
        if self._plan.measures[index].once_per_group:
            pairs = f"SELECT {owned}, person{index} AS value FROM {TOTALS} WHERE person{index} IS NOT NULL"
        else:
            pairs = (
                f"SELECT DISTINCT {owned}, v{index} AS value FROM {self._rows()} WHERE v{index} IS NOT NULL"
            )
        order = self._order(value=self._plan.measures[index].type)
        in_chunk, in_run = (min(int(limit), 2**62) for limit in (bound.chunk, bound.run))
        ranks = (
            f"(row_number() OVER (PARTITION BY {part} {order}) - 1) // {max(limit, 1)}"
            for part, limit in (("subject, chunk", in_chunk), ("subject", in_run))
        )
        kept = f"""
            WITH pairs AS ({pairs})
            SELECT *, 0 AS band FROM pairs ANTI JOIN {scales(index)} USING (subject)
            UNION ALL BY NAME
            SELECT *, CAST(floor(log2(GREATEST(beyond * {RATIO}, 1)) / 2) AS BIGINT) AS band FROM (
                SELECT *, GREATEST({_list(ranks)}) AS beyond
                FROM pairs SEMI JOIN {scales(index)} USING (subject)
            ) WHERE band < {_bands(bound) if in_chunk else 0}"""
        return self._with_slot(kept, "value")

    def histograms(self, index: int, bound: SealedBound) -> str:
        """Rows of (slot, bin, weight). Each band holds what a bound RATIO times as high would add."""
        bin_of = measure_sql.bin_of(f"v{index}", self._plan.measures[index].bits)
        cell = _list(self._cell)
        up_to = f"LEAST(norm, kept * pow({RATIO}, {{}}))".format
        layers = f"""
            SELECT subject, chunk, norm, layer AS band,
                   {up_to("layer")} - CASE layer WHEN 0 THEN 0 ELSE {up_to("layer - 1")} END AS added
            FROM {scales(index)}, range({_bands(bound)}) layers(layer) WHERE added > 0"""
        share = _share("units", "norm", "added", f"PARTITION BY subject, chunk, band ORDER BY {cell}, bin")
        weights = f"""
            WITH binned AS (
                SELECT subject, {cell}, {bin_of} AS bin, {2**-bound.grid} AS units
                FROM {self._rows()} WHERE v{index} IS NOT NULL
            )
            SELECT {cell}, band, bin, CAST(SUM(units) AS BIGINT) AS units
            FROM (
                SELECT {cell}, 0 AS band, bin, units FROM binned ANTI JOIN {scales(index)} USING (subject)
                UNION ALL
                SELECT {cell}, band, bin, CAST({share} AS BIGINT)
                FROM binned JOIN ({layers}) USING (subject, chunk)
            ) WHERE units > 0 GROUP BY ALL"""
        return self._with_slot(weights, "bin", "units")
