"""What a query would do, in lines of text. It is told from the plan and the allocation, which are public."""

from collections.abc import Sequence

from gateway.release.allocation import Allocation, Draw, ReleaseBudget, quantiles_of
from gateway.release.preparation import PreparedRelease
from gateway.release.sensitivity import known_bound, sensitivity_of
from rewriter.plan import Plan


def explain(plan: Plan, prepared: Sequence[PreparedRelease], allocation: Allocation) -> list[str]:
    cost = allocation.cost
    if plan.releases:
        lines = [f"Cost: epsilon {cost.epsilon:f}, delta {cost.delta:g}, with {allocation.mechanism} noise"]
    else:
        lines = ["Cost: nothing, because the query reads no private table; its answer is exact"]
    for release, budget in zip(prepared, allocation.releases, strict=True):
        lines.append(f"Release {release.release.name}")
        lines += [f"  {line}" for line in _describe_release(release, budget)]
    return [*lines, f"Finish SQL: {plan.finish_sql}"]


def _describe_release(prepared: PreparedRelease, budget: ReleaseBudget) -> list[str]:
    release = prepared.release
    sources, statements = [], []
    if release.sealed is not None:
        sources.append(f"rollup {release.sealed.rollup}")
        statements.append(f"Rollup SQL: {release.sealed.cells_sql}")
    if release.noisy is not None:
        sources.append(f"rollup {release.noisy.rollup} (noisy since the seal, free)")
        statements.append(f"Noisy rollup SQL: {release.noisy.cells_sql}")
    if release.rows_sql is not None:
        sources.append("open rows")
        statements.append(f"Open rows SQL: {release.rows_sql}")
    lines = [f"Source: {' and '.join(sources) or 'no rows'}"]

    groups = None if release.keys else 1
    if budget.keys is not None:
        lines.append(f"Keys: selected privately, epsilon {float(budget.keys.share):.4g}")
    elif release.domain is not None and prepared.domain is not None:
        groups = prepared.domain.num_rows + (not release.domain.complete)
        lines.append(f"Keys: public, up to {prepared.domain.num_rows:,} groups, free")
    elif release.domain is not None:
        lines.append("Keys: taken from an earlier release, free")
    return lines + [_describe_draw(prepared, draw, groups) for draw in budget.draws] + statements


def _describe_draw(prepared: PreparedRelease, draw: Draw, groups: int | None) -> str:
    measure = draw.measure
    label = measure.label or measure.name
    if measure.kind == "histogram":
        label = ", ".join(statistic.label or label for statistic in quantiles_of(prepared.release, measure))
    line = f"{label}: epsilon {float(draw.share):.4g}"
    bound = known_bound(prepared, draw, groups)
    if bound is None:
        return f"{line}, part of it to choose a bound, on which the noise depends"
    sensitivity = float(sensitivity_of(prepared, measure, bound, groups))
    line += f", bound {sensitivity:,.6g}"
    if measure.kind == "histogram" or measure.flip or (measure.kind == "distinct" and prepared.release.noisy):
        return line
    line += f", expected noise within +/-{draw.noise(0).half_width(sensitivity):,.4g} (95%)"
    if measure.kind == "distinct" and prepared.release.sealed is not None:
        return f"{line} on the bits of its sketch, plus sketch error"
    return line
