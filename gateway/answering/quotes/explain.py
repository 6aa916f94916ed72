"""What a query would do, in lines of text. It is told from the plan and the allocation, which are public."""

from collections.abc import Sequence

from gateway.answering.preparation import PreparedRelease
from gateway.answering.quotes.forecast import ExpectedNoise, expected_noise
from gateway.answering.shares import Allocation, ReleaseShares
from gateway.answering.waiting import Wait
from rewriter.plan import Plan


def explain(plan: Plan, prepared: Sequence[PreparedRelease], allocation: Allocation, wait: Wait) -> list[str]:
    cost = allocation.cost
    if plan.releases:
        lines = [f"Cost: epsilon {cost.epsilon:f}, delta {cost.delta:g}, with {allocation.mechanism} noise"]
    else:
        lines = ["Cost: nothing, because the query reads no private table; its answer is exact"]
    lines += wait.explained()
    for release, shares in zip(prepared, allocation.releases, strict=True):
        lines.append(f"Release {release.release.name}")
        lines += [f"  {line}" for line in _describe_release(release, shares)]
    return [*lines, f"Finish SQL: {plan.finish_sql}"]


def _describe_release(prepared: PreparedRelease, shares: ReleaseShares) -> list[str]:
    presence = prepared.release.presence
    release = presence.base if presence else prepared.release
    sources, statements = [], []
    if release.sealed is not None:
        sources.append(f"rollup {release.sealed.rollup}")
        statements += [f"Rollup SQL: {release.sealed.cells_sql}"] * release.reads_exact_cells
    if release.at_rest is not None:
        sources[-1] += " (with noise at rest)"
        statements.append(f"Rollup SQL: {release.at_rest.cells_sql}")
    if release.noisy is not None:
        sources.append(f"rollup {release.noisy.rollup} (noisy since the seal, free)")
        statements.append(f"Noisy rollup SQL: {release.noisy.cells_sql}")
    if release.rows_sql is not None:
        sources.append("open rows")
        statements.append(f"Open rows SQL: {release.rows_sql}")
    lines = [f"Source: {' and '.join(sources) or 'no rows'}"]

    if shares.keys:
        lines.append(f"Keys: selected privately, epsilon {float(shares.keys):.4g}")
    elif release.domain is not None and prepared.domain is not None:
        lines.append(f"Keys: public, up to {prepared.domain.num_rows:,} groups, free")
    elif release.domain is not None:
        lines.append("Keys: taken from an earlier release, free")
    if presence:
        drawn = f"epsilon {float(shares.draws[0].epsilon):.4g} for all totals together, plus sketch error"
        return [*lines, f"Sketches of the people of {len(presence.periods)} periods: {drawn}", *statements]
    return lines + [_describe_draw(expected_noise(prepared, draw)) for draw in shares.draws] + statements


def _describe_draw(noise: ExpectedNoise) -> str:
    line = f"{noise.measure}: epsilon {noise.epsilon:.4g}"
    if noise.bound is None:
        return f"{line}, part of it to choose a bound, on which the noise depends"
    line += f", bound {noise.bound:,.6g}"
    if noise.half_width is None:
        return line
    line += f", expected noise within +/-{noise.half_width:,.4g} (95%)"
    return f"{line} on the bits of its sketch, plus sketch error" if noise.sketch else line
