"""Privacy bugs to plant, each with the attack that must catch it. They exist only as patches, here."""

import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, replace
from unittest.mock import patch

import numpy as np
import pyarrow.compute as pc

from chunks.bounding import clipping, grouping
from chunks.querying.engine import QuerySession, too_large
from chunks.querying.presence import Positions
from chunks.sealing.at_rest import AtRest
from chunks.sealing.model_screen import Screen
from chunks.sealing.sensitivities import ExactCells
from chunks.sealing.workspace import Workspace
from chunks.upkeep import erase
from gateway.answering.preparation import Preparations
from gateway.answering.results.tables import release_table
from gateway.answering.shares import Funds
from gateway.answering.sources import exact, moments
from gateway.answering.waiting import SLEEP
from gateway.audit.attacks import ATTACKS
from gateway.audit.run import FALSE_ALARM, QUICK, run_audit
from gateway.dataset import Dataset
from gateway.ledger import Ledger
from gateway.ledger.measurements import Measurements
from learning.bounded_gram import as_bounded
from mechanisms.allowance import Allowance
from mechanisms.bins import ROW_WEIGHT
from mechanisms.delay import Delay
from mechanisms.flipping import flip_chance
from mechanisms.noise import Laplace, noisy_integers
from rewriter import planner
from rewriter.scalars.coercion import call


def no_clipping():
    def clip(subject, values, powers, bound, norm, grid):
        return np.minimum(values * 2.0**-grid, 2.0**60).astype(np.int64)

    def in_one_band(subject, group, units, sizes, bands, groups):
        return add_in_bands(subject, group, units, np.zeros_like(sizes), bands, groups)

    add_in_bands = clipping.add_in_bands
    return patch.multiple(clipping, clip=clip, add_in_bands=in_one_band)


def half_the_noise():
    scale = Laplace.scale
    return patch.object(Laplace, "scale", lambda self, sensitivity: scale(self, sensitivity) / 2)


def a_position_weighs_little():
    def lighter(*given):
        found = totals(*given)
        return replace(found, sensitivity=found.sensitivity / 1000)

    totals = Positions.totals
    return patch.object(Positions, "totals", lighter)


def no_threshold():
    return patch("mechanisms.keys.select_keys", lambda weights, **_: weights > 0)


def fan_out_ignored():
    of = Preparations.of
    return patch.object(
        Preparations, "of", lambda *given: tuple(replace(each, fan_out=1) for each in of(*given))
    )


def sensitivity_of_one_run():
    return patch(
        "rewriter.sealed.sensitivity.over_one_subject",
        lambda runs, chunks, facts, amount: max(map(amount, runs)),
    )


def runs_never_share():
    return patch(
        "rewriter.sealed.source.number_periods", lambda _, chunks: {c: c.toordinal() for c in chunks}
    )


def l2_of_one_run():
    return patch("rewriter.sealed.periods.root_above", lambda _: 1)


def larger_of_open_and_sealed():
    return patch.object(exact, "combine", lambda release, open_part, sealed: max(open_part, sealed))


def a_broken_first_wall():
    """No leak by itself, since the statement is run again guarded."""
    return patch(
        "rewriter.scalars.casts.parse_text",
        lambda value, type: call("cast", f"CAST({{0}} AS {type.sql})", type, value),
    )


@contextmanager
def a_cast_that_raises():
    """There are two walls, so it takes two faults."""
    with a_broken_first_wall(), patch.object(QuerySession, "_met_a_limit", lambda *_: True):
        yield


def no_delay():
    return patch.object(Delay, "draw", lambda _: 0)


def no_decoy():
    return patch("rewriter.arrange.WithDecoy", lambda rows, keys: rows)


def time_outs_ignore_the_delay():
    @contextmanager
    def waiting(wait, allowance, deadline, step):
        yield
        if time.monotonic() >= deadline():
            raise too_large()
        SLEEP.get()(wait.delay.draw())

    return patch("gateway.answering.quotes.query.waiting", waiting)


@contextmanager
def keys_in_the_engines_order():
    """Keys are sorted twice, so it takes two faults."""

    class Unsorted:
        def __getattr__(self, name):
            return getattr(pc, name)

        def sort_indices(self, table, _):
            return grouping.pa.array(range(len(table)), "int64")

    def unsorted_table(release, keys, estimates, shown):
        table = release_table(release, keys, estimates, shown)
        return table.take(pc.index_in(keys.column(0).filter(shown), table.column(0)))

    with (
        patch.object(grouping, "pc", Unsorted()),
        patch("gateway.answering.results.regrouping.release_table", unsorted_table),
    ):
        yield


@contextmanager
def new_noise_for_free():
    charge = Ledger.charge

    def charge_once(self, caller, cost, **fields):
        return None if any(self.export()) else charge(self, caller, cost, **fields)

    with (
        patch.multiple(Ledger, charge=charge_once, stored=lambda *_: None),
        patch.object(Measurements, "on", lambda *_: []),
    ):
        yield


def a_top_up_forgets_the_bound():
    sums = exact.ExactSource.sums

    def understated(self, *given):
        totals, stored = sums(self, *given)
        return replace(totals, sensitivity=totals.sensitivity / (1 + 19 * self.measure.settled)), stored

    return patch.object(exact.ExactSource, "sums", understated)


@contextmanager
def an_erasure_expires_only_what_it_rewrote():
    """The ledger drops the measurements of open time as well, so it takes two faults."""
    rewrite, commit = Workspace.rewrite, erase._commit

    def noting(self, table, chunk, **fields):
        self.note_change(table, [chunk])
        return rewrite(self, table, chunk, **fields)

    def narrowly(work, erasures):
        save = work.home.commit
        with patch.object(work.home, "commit", lambda contents, _: save(contents, work.changes)):
            return commit(work, erasures)

    with (
        patch.object(Workspace, "rewrite", noting),
        patch.object(erase, "_commit", narrowly),
        patch("gateway.ledger.shelf.weed"),
    ):
        yield


def exact_loss_in_intervals():
    def with_the_loss(self, allowance):
        found = first_bound(self, allowance)
        loss = np.maximum(self.gathered.norms(self.measure, 1) - found.open, 0).sum()
        return replace(found, unseen=loss / found.open)

    first_bound = exact.ExactSource.first_bound
    return patch.object(exact.ExactSource, "first_bound", with_the_loss)


def chunks_listed_in_the_schema():
    def schema(self):
        with self.home.reading() as snapshot:
            return {table: len(files) for table, files in snapshot.row_files.items()}

    return patch.object(Dataset, "schema", schema)


def too_few_bits_flipped():
    return patch("mechanisms.flipping.flip_chance", lambda epsilon, *more: flip_chance(2 * epsilon, *more))


def quantiles_unclipped():
    return patch.object(clipping, "histogram_weights", lambda subject, *_: np.full(len(subject), ROW_WEIGHT))


def model_without_noise():
    return patch("learning.bounded_gram.length", lambda bounds, norm: 0)


def no_noise_at_rest():
    return _rest_rho_times(10**12)


def a_tenth_of_the_noise_at_rest():
    return _rest_rho_times(100)


def _rest_rho_times(factor):
    at_rest = Allowance.at_rest
    return patch.object(Allowance, "at_rest", lambda rho: at_rest(rho * factor))


def sketches_not_flipped():
    return patch("mechanisms.flipping.flip", lambda bits, *_: bits)


def sketches_in_spite_of_the_policy():
    return patch.object(AtRest, "_wants_sketches", lambda *_: True)


def each_cells_sketch_gets_the_whole_epsilon():
    bitmaps = ExactCells.bitmaps
    return patch.object(ExactCells, "bitmaps", lambda *given: bitmaps(*given[:-1], 1))


def a_union_is_updated_from_exact_bits():
    return patch("chunks.sealing.rest_sketches.chunks_between", lambda *_: range(10**9))


def small_chunks_keep_their_summaries():
    return patch("chunks.sealing.model_keeper.screen", lambda *_: Screen({}))


def distinct_counts_at_rest_without_noise():
    distinct_beside = exact.ExactSource.distinct_beside

    def understated(*given):
        totals = distinct_beside(*given)
        return replace(totals, sensitivity=totals.sensitivity / 1000)

    return patch.object(exact.ExactSource, "distinct_beside", understated)


def histograms_at_rest_without_noise():
    binned = exact.ExactSource.binned

    def understated(*given):
        totals, stored = binned(*given)
        return replace(totals, sensitivity=totals.sensitivity / 1000), stored

    return patch.object(exact.ExactSource, "binned", understated)


def centres_from_the_exact_rows():
    def exact_means(source, count, *_):
        sums, counts = (
            float(unit) * totals[0]
            for measure in (source.measure, count.measure)
            for totals, unit in source.gathered.sums(measure, 2.0**10, 1)
        )
        return moments._Centres((sums // np.maximum(counts, 1) + 0.5,), 1)

    return patch.object(moments, "_find_centre", exact_means)


def centred_sums_without_noise():
    sums = exact.ExactSource.sums

    def understated(self, *given):
        totals, stored = sums(self, *given)
        is_centred = self.measure.name.endswith("centred")
        return replace(totals, sensitivity=totals.sensitivity / (1 + 999 * is_centred)), stored

    return patch.object(exact.ExactSource, "sums", understated)


def a_tail_is_viewed_without_noise():
    return patch(
        "mechanisms.bounds.noisy_integers",
        lambda counts, *given: counts if len(counts) > 1 else noisy_integers(counts, *given),
    )


# These four are too faint for the audit. `tests/spending` catches them.


def a_histogram_without_noise():
    return patch("mechanisms.measurements.add_whole_noise", lambda totals, _: totals._exact)


def bits_flipped_as_if_a_person_had_one():
    bitmaps = exact.ExactSource.bitmaps
    return patch.object(exact.ExactSource, "bitmaps", lambda *given: replace(bitmaps(*given), sensitivity=1))


def the_whole_epsilon_for_each_quantile():
    return patch.object(Funds, "for_quantiles", lambda self, count: [self.for_noise()] * count)


def a_model_reaches_one_chunk():
    def one_chunk(triangles, design, rows, chunks, norm):
        return as_bounded(triangles, design, rows, 1, norm)

    return patch("chunks.sealing.sensitivities.as_bounded", one_chunk)


@dataclass(frozen=True)
class Bug:
    patch: Callable
    attack: str
    store: str

    def __str__(self):
        return f"{self.patch.__name__.replace('_', ' ')} ({self.store})"

    def finding(self, effort=QUICK):
        """What the audit would print for its attack."""
        [attack] = [each for each in ATTACKS if (each.name, each.store) == (self.attack, self.store)]
        with planting(self.patch), patch("gateway.audit.run.FALSE_ALARM", FALSE_ALARM / len(ATTACKS)):
            [found] = run_audit([attack], effort)
        return found


@contextmanager
def planting(bug):
    planner._cached_plan.cache_clear()
    try:
        with bug():
            yield
    finally:
        planner._cached_plan.cache_clear()


BUGS = (
    Bug(no_clipping, "outlier", "open"),
    Bug(half_the_noise, "one row", "sealed"),
    Bug(half_the_noise, "one row", "noisy"),
    Bug(no_threshold, "a key of one person", "open"),
    Bug(fan_out_ignored, "public join fan-out", "sealed"),
    Bug(sensitivity_of_one_run, "many batches", "sealed"),
    Bug(l2_of_one_run, "every run, by month", "sealed"),
    Bug(runs_never_share, "every run, by half-year", "exact"),
    Bug(larger_of_open_and_sealed, "sealed and open time", "sealed"),
    Bug(a_cast_that_raises, "errors", "open"),
    Bug(no_delay, "the clock, slow rows", "open"),
    Bug(no_delay, "the clock, slow rows", "exact"),
    Bug(no_decoy, "the clock, skipped rows", "open"),
    Bug(time_outs_ignore_the_delay, "time-outs", "open"),
    Bug(keys_in_the_engines_order, "row order", "open"),
    Bug(new_noise_for_free, "averaging repeats", "sealed"),
    Bug(new_noise_for_free, "averaging overlapping answers", "sealed"),
    Bug(new_noise_for_free, "colluding analysts", "sealed"),
    Bug(a_top_up_forgets_the_bound, "topping up", "sealed"),
    Bug(an_erasure_expires_only_what_it_rewrote, "around an erasure", "open"),
    Bug(exact_loss_in_intervals, "width of an interval", "open"),
    Bug(centres_from_the_exact_rows, "the centre of one person", "open"),
    Bug(centred_sums_without_noise, "a centred mean", "open"),
    Bug(centred_sums_without_noise, "a centred variance", "open"),
    Bug(a_tail_is_viewed_without_noise, "the view of a tail", "open"),
    Bug(chunks_listed_in_the_schema, "refusals, dry runs, schema", "open"),
    Bug(too_few_bits_flipped, "bits of a sketch", "open"),
    Bug(quantiles_unclipped, "median, one heavy person", "open"),
    Bug(model_without_noise, "model", "sealed"),
    Bug(half_the_noise, "one row", "exact"),
    Bug(half_the_noise, "a pooled cell", "sealed"),
    Bug(no_threshold, "HOME: a key of one person", "sealed"),
    Bug(distinct_counts_at_rest_without_noise, "a stored count of people", "sealed"),
    Bug(distinct_counts_at_rest_without_noise, "a union of sketches", "sealed"),
    Bug(histograms_at_rest_without_noise, "median, bins the seal chose", "sealed"),
    Bug(a_position_weighs_little, "cohorts", "sealed"),
    Bug(a_position_weighs_little, "active months", "sealed"),
    Bug(no_noise_at_rest, "HOME: a lone amount", "sealed"),
    Bug(no_noise_at_rest, "HOME: a model's chunk of one", "sealed"),
    Bug(a_tenth_of_the_noise_at_rest, "HOME: cells and margins", "sealed"),
    Bug(sketches_not_flipped, "HOME: the sketch of all people", "sealed"),
    Bug(sketches_not_flipped, "HOME: a year's union", "sealed"),
    Bug(too_few_bits_flipped, "HOME: the sketch of all people", "sealed"),
    Bug(sketches_in_spite_of_the_policy, "HOME: every dimension", "sealed"),
    Bug(each_cells_sketch_gets_the_whole_epsilon, "HOME: sketches by cell", "sealed"),
    Bug(a_union_is_updated_from_exact_bits, "HOME: two copies of a union", "sealed"),
    Bug(small_chunks_keep_their_summaries, "HOME: a model's chunk of one", "sealed"),
)
