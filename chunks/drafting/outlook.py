"""Tells the owner which kinds of question a draft can still answer once the rows are gone."""

import itertools
import textwrap
from collections.abc import Iterable, Sequence

from chunks.drafting.columns import Profile
from chunks.drafting.rollups import DraftRollup, measure_of, sql_name
from chunks.drafting.tables import Export
from chunks.store.report import counted

_NAMED = 12


def outlook(export: Export, columns: Sequence[Profile], rollups: Sequence[DraftRollup]) -> list[str]:
    own = [each for each in rollups if each.source == sql_name(export.name)]
    labels = {dimension.label for each in own for dimension in each.dimensions}
    grouped = [each for each in columns if each.name in labels]
    pairs = {
        frozenset(p) for each in own for p in itertools.combinations((d.label for d in each.dimensions), 2)
    }
    paired = sum(pair <= {each.name for each in grouped} for pair in pairs)
    possible = len(grouped) * (len(grouped) - 1) // 2

    def with_measure(function: str, among: Iterable[DraftRollup]) -> list[str]:
        kept = {measure for each in among for measure in each.measures}
        return [each.name for each in columns if measure_of(function, each) in kept]

    summed, broken_down = (
        with_measure("SUM", own),
        with_measure("SUM", (e for e in own if e.dimensions and not e.dimensions[0].is_banded)),
    )
    joined = (d.label for each in rollups if " JOIN " in each.source for d in each.dimensions)
    per_person = (d.label for each in rollups if each.source.startswith("(") for d in each.dimensions)
    follows_people = export.time and export.unit in export.header
    kept = [
        "counts of rows"
        + _of(", and sums and means of {}", summed)
        + _of("; medians of {}", with_measure("MEDIAN", own)),
        _of("breakdowns and filters by {}", [each.name for each in grouped if each.grouping == "values"]),
        _of("ranges of {}", [each.name for each in grouped if each.grouping != "values"]),
        f"{paired} of the {possible} pairs of those columns" * bool(possible),
        "more columns at once, modelled with --approximate" * (len(grouped) > 2 or paired < possible),
        _of("breakdowns by {}, through a join", list(joined)),
        _of(
            "time by month or coarser, and totals by {}",
            [each for each in ("day", "weekday", "hour") if each in labels],
        ),
        "new, returning and lapsed people, and cohorts, by month" * bool(follows_people),
        _of("people by {}" + ", within a month" * bool(export.time), list(per_person)),
    ]
    lost = [
        _of("anything about {}", [each.name for each in columns if each.left_out]),
        _of(
            "sums of {} by other columns",
            [each for each in summed if each not in broken_down and broken_down],
        ),
        "values that few people have, which are pooled" * any(each.grouping == "values" for each in grouped),
        "a person's total over several months, and cohorts by another column" * bool(follows_people),
        "variances, correlations, and expressions of two amounts" * bool(summed),
    ]
    return [
        f"{export.name}: {counted(len(rollups), 'rollup')}",
        *_section("Will survive the seal:", kept),
        *_section("Won't survive:", lost),
    ]


def _of(phrase: str, names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)
    return phrase.format(", ".join(names[:_NAMED]) + more) if names else ""


def _section(title: str, items: Sequence[str]) -> list[str]:
    wrapped = (
        textwrap.wrap(each, 104, initial_indent="    - ", subsequent_indent="      ") for each in items
    )
    return [f"  {title}", *itertools.chain(*wrapped)] if any(items) else []
