"""Tells the owner what a seal kept of one rollup."""

from collections.abc import Mapping, Sequence

from chunks.sealing.at_rest import Rested
from chunks.sealing.chooser import Chooser
from chunks.sealing.rollup_keeper import SealedRollup
from chunks.store.report import Report, counted
from rewriter.plan import CHUNK, Measure, RollupPlan

_NOTABLE = 0.01
_MUCH_CUT, _MUCH_IN_BANDS, _MOST = 0.05, 0.25, 0.5
_MISFITS_SHOWN = 2


def report_rollups(report: Report, plans: Sequence[RollupPlan], sealed: Mapping[str, SealedRollup]) -> None:
    """One large person is above the bound in every rollup, and a draft has hundreds."""
    misfits: dict[str, list[str]] = {}
    for plan in plans:
        _report_rollup(report, plan, sealed[plan.name], misfits)
    for label, warnings in misfits.items():
        report.warnings += warnings[:_MISFITS_SHOWN]
        if more := len(warnings[_MISFITS_SHOWN:]):
            report.warnings.append(f"the bound of {label} fits badly in {counted(more, 'more rollup')}.")


def _report_rollup(
    report: Report, plan: RollupPlan, sealed: SealedRollup, misfits: dict[str, list[str]]
) -> None:
    cells = counted(sealed.cells, "cell")
    report.events.append(f"  Rollup {plan.name}: {cells}, {sealed.small_cells:,} with under 5 people.")
    if noisy := sealed.noisy:
        cost = f"epsilon {noisy.epsilon:.4g}" + (f" and delta {noisy.delta:.4g}" if noisy.delta else "")
        report.events.append(f"    Stored only with noise, as {counted(noisy.cells, 'cell')}, for {cost}.")
        if dropped := [each.label for each in plan.measures if each.name not in noisy.measures]:
            report.warnings.append(
                f"rollup {plan.name} does not keep {', '.join(dropped)}: its sketches would be mostly "
                "noise, or too many. A larger seal.epsilon or fewer cells would keep it in later seals."
            )
    if rested := sealed.rested:
        report_rested(report, plan, [rested])
    starved = []
    for measure in plan.measures:
        bound = sealed.bounds.get(measure.name)
        if bound is None or measure.scaled_like:
            continue
        label = measure.label or measure.name
        line = f"    {label}: a bound of {_number(bound.run)} a person"
        if bound.chunk < bound.run:
            line += f" ({_number(bound.chunk)} in one chunk)"
        line += ", as before" * (measure.name in sealed.reused)
        if label in sealed.lost:
            above = f"{sealed.lost[label]:.2%}"
            line += f"; {above} lies above that, in bands" if bound.banded else f"; clipping cost {above}"
        if bound.starved and bound.banded and not noisy:
            line = f"    {label}: too few people to choose a bound, so it is kept whole, in bands"
        if rested and measure.kind != "histogram":
            variance = rested.described.measures[measure.name].variances[0]
            line += f"; noise of about {_number(variance**0.5)} in each cell"
        kept = noisy and noisy.measures.get(measure.name)
        if kept and measure.kind in ("count", "sum"):
            line += f"; noise of about {_number(kept.variance**0.5)} in each cell"
        report.events.append(line)
        if warning := _misfit_warning(plan, measure, sealed):
            misfits.setdefault(label, []).append(warning)
        cut = rested and bound.starved and not bound.banded and sealed.lost.get(label, 0) >= _NOTABLE
        if cut or (kept and kept.starved):
            starved.append(label)
    if starved:
        report.warnings.append(
            f"rollup {plan.name} had too few people to choose a bound for {', '.join(starved)}, so its "
            "noisy totals may be far too low. Keep your source files, and ingest them into a new "
            f"dataset whose policy declares `bounds` under rollups.{plan.name}, or seal more people "
            "at a time."
        )


def _misfit_warning(plan: RollupPlan, measure: Measure, sealed: SealedRollup) -> str | None:
    label, banded = measure.label or measure.name, sealed.bounds[measure.name].banded
    lost = sealed.lost.get(label, 0)
    again = f"under rollups.{plan.name}, and send the files again with --replace."
    if measure.bound is not None and lost >= _MOST:
        return f"the declared bound cut off {lost:.2%} of {label} for good. Raise it or remove it {again}"
    if (beyond := sealed.rested.beyond_bands.get(measure.name, 0) if sealed.rested else 0) >= _MUCH_CUT:
        return f"{beyond:.2%} of {label} was too far above its bound to be kept. Declare `bounds` {again}"
    if measure.name not in sealed.reused or lost < (_MUCH_IN_BANDS if banded else _MUCH_CUT):
        return None
    effect = "It is kept in bands, but answers may be noisy or low" if banded else "It is cut off for good"
    return (
        f"{lost:.0%} of {label} lies above the bound that an earlier seal chose. {effect}. There were too "
        f"few such people, or too little epsilon, to choose anew. To mend it, declare `bounds` {again}"
    )


def report_cap(report: Report, chooser: Chooser) -> None:
    warning = (
        f"{chooser.lifetime}, so earlier bounds and keys were reused untested, and any new private value is "
        f"pooled. To choose again, set seal.lifetime_epsilon to {chooser.lifetime.for_one_more} or more."
    )
    report.warnings += [warning] * (chooser.untested and warning not in report.warnings)


def report_rested(report: Report, plan: RollupPlan, runs: Sequence[Rested]) -> None:
    if runs:
        cells = counted(sum(run.described.cells for run in runs), "cell")
        report.events.append(f"    {plan.name} is stored only with noise at rest, as {cells}.")
    if plan.dimensions and any(0 in each.flips for run in runs for each in run.described.measures.values()):
        report.events.append(
            "    Its sketches are evidence of a person's dimensions. `sketches: false` keeps none."
        )
    for name in dict.fromkeys(name for run in runs for name in run.pooled_shares):
        if (share := max(run.pooled_shares.get(name, 0) for run in runs)) >= _NOTABLE:
            warning = _pooled_warning(plan, name, share)
            report.warnings += [warning] * (warning not in report.warnings)


def _pooled_warning(plan: RollupPlan, name: str, share: float) -> str:
    start = f"{share:.0%} of the rows of {plan.table} are kept without their"
    if name == CHUNK:
        return f"{start} time, as too few people are in those years. State the period with --from and --to."
    return (
        f"{start} {plan.layout[name].sql}, whose values were too rare or not declared. To keep a value from "
        "now on, list it in the column's `values`, or join a public table."
    )


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
