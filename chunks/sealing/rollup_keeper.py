"""Keeps rollups: chooses their bounds, has each subject clipped to them, and writes the cells to one file.

A `RowEngine` does the work on rows, and hands back only counts of people by rung, and cells.
"""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import date
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

from chunks.bounding.rollup_clip import Bounds, Clipped, Keys, RungCounts
from chunks.bounding.row_engine import RowEngine
from chunks.sealing import noisy_layout, shares
from chunks.sealing.at_rest import AtRest, ExactRun, Rested, typed_keys
from chunks.sealing.chooser import Chooser
from chunks.sealing.publish import publish, without_hopeless_sketches
from chunks.sealing.rollup_bounds import Use, settle_bound
from chunks.sealing.sensitivities import ExactCells
from chunks.store.cell_format import new_run_file, write_cells
from chunks.store.duck import Connection
from chunks.store.noisy_cells import describe_cells, noisy_cells
from mechanisms.allowance import Allowance
from policy.types import quote_name
from rewriter.facts import NoisyRollup
from rewriter.plan import BAND, CHUNK, WEIGHT, Measure, RollupPlan, size_column
from rewriter.rollups import Shared
from rewriter.timeline import spans_decades
from sketches.folding import FLIP_NOISE

SMALL_CELL = 5
_USUAL_IN_A_CHUNK, _USUAL_IN_A_RUN = 4, 32
"""The rows or values that a person keeps in a histogram or a sketch, where no bound could be chosen."""


@dataclass(frozen=True)
class SealedRollup:
    """`bounds` and `noisy` may be published. The rest is exact, and for the owner's report only."""

    bounds: Bounds
    cells: int
    small_cells: int
    """Cells with fewer than SMALL_CELL people."""
    fewest_people: int | None
    lost: dict[str, float]
    """By label: the share of a measure's absolute total that lies above its bounds."""
    reused: frozenset[str] = frozenset()
    """The measures whose bounds an earlier run chose."""
    noisy: NoisyRollup | None = None
    rested: Rested | None = None


def claims(plans: Sequence[RollupPlan], shared: Shared) -> list[shares.Claim]:
    return [shares.claim_of(plan, shared.get(plan.name, {})) for plan in plans]


def keep_rollups(
    db: Connection,
    rows: RowEngine,
    plans: Sequence[RollupPlan],
    allowances: Sequence[Allowance],
    *,
    at_rest: AtRest,
    chunks: frozenset[date],
    chooser: Chooser,
    shared: Shared,
    keys: Keys,
    out: Path,
) -> dict[str, SealedRollup]:
    """Writes the new file `out`. The engine gets all of a table's rollups at once, so it can share scans."""
    kinds = {plan.name: partial(RestRollupKeeper, at_rest) for plan in plans if plan.axes is not None}
    keepers = {
        plan.name: kinds.get(plan.name, NoisyRollupKeeper if plan.noisy else RollupKeeper)(
            db, plan, share, chunks, chooser
        )
        for plan, share in zip(plans, allowances, strict=True)
    }

    def choose(plan: RollupPlan, rung_counts: RungCounts) -> Bounds:
        lenders = shared.get(plan.name, {}).items()
        lent = {measure: keepers[lender].bounds[theirs] for measure, (lender, theirs) in lenders}
        return keepers[plan.name].choose(rung_counts, lent)

    kept = [keeper.plan for keeper in keepers.values()]
    layouts = {plan.name: plan.layout for plan in plans}
    with new_run_file(db, out, layouts), closing(rows.clip_rollups(db, kept, keys, choose)) as found:
        return {name: keepers[name].write(clipped) for name, clipped in zip(keepers, found, strict=True)}


class RollupKeeper:
    """Keeps one rollup: `choose` its bounds, then `write` its clipped cells. This one stores them exact."""

    def __init__(
        self,
        db: Connection,
        plan: RollupPlan,
        allowance: Allowance,
        chunks: frozenset[date],
        chooser: Chooser,
    ) -> None:
        self._db, self.plan, self._allowance, self._chunks = db, plan, allowance, chunks
        self._chooser, self._reused = chooser, set[str]()
        self.bounds: Bounds = {}

    def choose(self, rung_counts: RungCounts, lent: Bounds) -> Bounds:
        """A `lent` bound is released already, so it is free. This rollup is clipped to it anew."""
        own = dict(lent)
        for index, measure in enumerate(self.plan.measures):
            if measure.scaled_like is None and measure.name not in lent:
                share = self._share_for(measure, lent)
                own[measure.name], reused = settle_bound(
                    self.plan,
                    measure,
                    self._use_of(measure),
                    share,
                    self._chooser,
                    run_counts=partial(rung_counts, f"n{index}"),
                    chunk_counts=partial(rung_counts, f"top{index}"),
                )
                if self.plan.row_a_chunk and measure.kind == "count":
                    own[measure.name] = replace(own[measure.name], chunk=min(own[measure.name].chunk, 1))
                self._reused |= {measure.name} if reused else set()
                self._allowance.take_back(share)
        self.bounds = {each.name: own[each.scaled_like or each.name] for each in self.plan.measures}
        return self.bounds

    def write(self, clipped: Clipped) -> SealedRollup:
        [(cells, small, fewest)] = self._db.execute(
            f"SELECT COUNT(*), COUNT(*) FILTER (people < {SMALL_CELL}), MIN(people) "
            f"FROM {clipped.cells} WHERE band = 0"
        ).fetchall()
        labels = [measure.label or measure.name for measure in self.plan.measures]
        lost = {labels[index]: removed / (total or 1) for index, (removed, total) in clipped.lost.items()}
        sealed = SealedRollup(self.bounds, cells, small, fewest, lost, frozenset(self._reused))
        return self._store(self._exact_cells(clipped.cells), sealed)

    def _share_for(self, measure: Measure, lent: Bounds) -> Allowance:
        bounds_to_choose = shares.claim_of(self.plan, lent).weight
        return self._allowance.part(Fraction(1, bounds_to_choose) if measure.bound is None else 0)

    def _use_of(self, measure: Measure) -> Use:
        return Use(len(self._chunks) if self.plan.subject_spans_chunks else 1)

    def _store(self, exact_sql: str, sealed: SealedRollup) -> SealedRollup:
        write_cells(self._db, self.plan.name, exact_sql)
        return sealed

    def _exact_cells(self, source: str) -> str:
        columns = [f"chunk AS {CHUNK}"]
        columns += [f"k{index} AS {quote_name(key.name)}" for index, key in enumerate(self.plan.dimensions)]
        columns += [f"band AS {BAND}", f"weight AS {WEIGHT}"]
        for index, measure in enumerate(self.plan.measures):
            columns.append(f"t{index} AS {quote_name(measure.name)}")
            if not measure.adds_up and (measure.once_per_group or self.bounds[measure.name].banded):
                columns.append(f"size{index} AS {quote_name(size_column(measure.name))}")
        return f"SELECT {', '.join(columns)} FROM {source} ORDER BY slot"


class RestRollupKeeper(RollupKeeper):
    """Keeps a `noise: rest` rollup: its exact cells stay in memory, and are written only with their noise."""

    def __init__(self, at_rest: AtRest, *usual: Any) -> None:
        super().__init__(*usual)
        self._at_rest = at_rest

    def _use_of(self, measure: Measure) -> Use:
        span = super()._use_of(measure).span
        only_chunks = measure.once_per_group and not self.plan.dimensions
        only_chunks |= self.plan.row_a_chunk and measure.kind == "count"
        return Use(
            span,
            by_chunk=not spans_decades(self._chunks),
            at_most=span if only_chunks else None,
            banded=measure.adds_up,
            if_starved=0 if measure.adds_up else min(_USUAL_IN_A_CHUNK * span, _USUAL_IN_A_RUN),
        )

    def _store(self, exact_sql: str, sealed: SealedRollup) -> SealedRollup:
        exact = self._db.sql(exact_sql).to_arrow_table()
        [rested] = self._at_rest.blur(
            self.plan, [ExactRun(0, self._chunks, self.bounds, exact, self.plan.bitmap_shape)]
        )
        write_cells(self._db, self.plan.name, rested.cells)
        return replace(sealed, bounds=rested.bounds, rested=rested)


class NoisyRollupKeeper(RollupKeeper):
    """Keeps a `noise: seal` rollup: its exact cells stay in memory, and only published ones are written.

    Its allowance pays for the threshold on private keys, which alone uses delta, and for each bound.
    All that those leave goes to the noise. Each run is a release that costs this much, so no cap holds it.
    """

    def __init__(
        self,
        db: Connection,
        plan: RollupPlan,
        allowance: Allowance,
        chunks: frozenset[date],
        chooser: Chooser,
    ) -> None:
        self._grid = grid = noisy_layout.public_grid(db, plan, chunks, may_select=allowance.delta > 0)
        self._cost = float(allowance.epsilon), float(allowance.delta) if grid.private else 0.0
        self._for_keys = allowance.take(allowance.epsilon * shares.KEYS * bool(grid.private), allowance.delta)
        plan = without_hopeless_sketches(plan, allowance.epsilon, {}, len(grid.cells))
        self._by_measure = shares.by_measure(plan, allowance.epsilon)
        super().__init__(db, plan, allowance, chunks, chooser)

    def _share_for(self, measure: Measure, lent: Bounds) -> Allowance:
        return self._allowance.take(self._by_measure[measure.name] * shares.NOISY_BOUND)

    def _use_of(self, measure: Measure) -> Use:
        cells = len(self._grid.cells) // (1 if self.plan.subject_spans_chunks else len(self._chunks))
        # Answers range from one total, which feels the root of the cells' number, to every cell on its own.
        groups = cells**0.75 * shares.NOISY_BOUND / (1 - shares.NOISY_BOUND)
        return Use(
            super()._use_of(measure).span,
            by_chunk=False,
            groups=round(groups * (FLIP_NOISE if measure.kind == "distinct" else 1)),
            at_most=max(cells, 1) if measure.once_per_group and not self._grid.private else None,
            banded=measure.adds_up,
            reuses=False,
        )

    def _store(self, exact_sql: str, sealed: SealedRollup) -> SealedRollup:
        exact = typed_keys(self.plan, self._db.sql(exact_sql).to_arrow_table())
        names = [key.name for key in self.plan.dimensions]
        selected, hidden = None, 0.0
        if self._grid.private:
            selected, hidden = noisy_layout.select_keys(exact, names, self._for_keys)
        keys, place = noisy_layout.lay_out(exact, names, self._grid, selected)
        cells = ExactCells(self.plan, self.bounds, exact.filter(place >= 0), place[place >= 0], len(keys))
        columns = publish(cells, self._allowance)
        write_cells(self._db, self.plan.name, noisy_cells(keys, columns))
        noisy = describe_cells(keys, columns, self._grid.private, *self._cost, hidden_people=hidden)
        return replace(sealed, noisy=noisy)
