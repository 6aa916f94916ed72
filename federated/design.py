"""From a rollup of the policy to a round: what devices send, and how that makes the rollup's measures."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

from pydantic import ValidationError

from federated.tiers import DOWN, in_tiers, share_out
from federated.translate import bare, in_zone, is_whole, literal_form, range_of, to_form
from hushql.device import forms
from hushql.device.config import (
    MAX_ROWS,
    MAX_TOTAL,
    MOST_TURNS,
    STAGE_SHARES,
    TIER_ROWS,
    Key,
    NoiseMode,
    Part,
    RoundConfig,
    Statistic,
    describe_fault,
)
from hushql.device.forms import Form
from policy.calendar import chunk_of, next_chunk
from policy.errors import BadInput, Refused, did_you_mean
from policy.model import Rollup
from policy.types import DATE, TEXT, SqlType
from rewriter import tree
from rewriter.domains import find_domain
from rewriter.evaluate import evaluate
from rewriter.facts import Facts, StoredColumn
from rewriter.measures import ROWS, statistic_of
from rewriter.plan import Measure
from rewriter.render import PUBLIC
from rewriter.rollup_shape import COUNT, RollupShape, shape_of
from rewriter.spelling import spell
from rewriter.tree import Call, Col, Expr

_LEVEL_BITS = 16
_MOST_KEY_VALUES = 65_536
_UNLISTED = "(unlisted)"
_RANGE_HINT = "Give its columns `min` and `max` in the policy, or wrap it in LEAST and GREATEST."


@dataclass(frozen=True)
class Wishes:
    """What the owner asks of a round."""

    rollup: str
    day: date | None = None
    noise: NoiseMode = "distributed"
    epsilon: Decimal | None = None
    min_batch: int = 1000
    max_reports: int = 1_000_000
    seconds: int | None = None
    """Of the round, or of each stage of a search."""
    bins: int = 100
    length: int = 128
    add: bool = False
    """Go ahead although the chunk has a round of this rollup."""
    usual_days: int | None = None
    """Without `seconds`, how long it takes in all. By default a round, or each stage, takes a day."""


class Stored(Part):
    """A measure of the rollup: the sum of whole multiples of statistics, in units of 2 ** grid."""

    terms: dict[int, int]
    grid: int = 0
    bound: int = 1
    """The most that one honest row adds, in those units."""


class Recipe(Part):
    """How the leader makes a chunk of the totals. Devices never see it."""

    name: str
    rollup: Rollup
    day: date | None
    seconds: int
    measures: dict[str, Stored]
    layout: dict[str, StoredColumn] | None = None
    """The rollup's, when the round opened. None in a round that 0.1.0 opened."""
    rows: int | None = None
    """The most that a device sends, if the rollup declares it."""


@dataclass(frozen=True)
class Design:
    recipe: Recipe
    fields: dict[str, Any]
    """Of the round's config: all that follows from the SQL and the wishes."""
    search: dict[str, Any] | None
    """Of a search's first stage, if the key's values are to be discovered."""

    def config(self, round_id: str, now: int, leader_key: str, partner_key: str) -> RoundConfig:
        own: dict[str, Any] = {"id": round_id, "search": self.search and {"id": round_id, **self.search}}
        own |= {"deadline": now + self.recipe.seconds, "leader_key": leader_key, "partner_key": partner_key}
        try:
            return RoundConfig.model_validate(self.fields | own)
        except ValidationError as error:
            raise Refused(
                f"The rollup {self.recipe.name} can't be collected so: {describe_fault(error)}.",
                "Change the options, or give the rollup fewer groups or measures. "
                "If a device has one row, declare `bounds: {COUNT(*): 1}`, which makes the smallest reports.",
            ) from None


def design_round(wishes: Wishes, facts: Facts) -> Design:
    policy = facts.policy
    if wishes.rollup not in policy.rollups:
        raise BadInput(
            f"The policy has no rollup {wishes.rollup}.", did_you_mean(wishes.rollup, policy.rollups)
        )
    rollup, shape = policy.rollups[wishes.rollup], shape_of(wishes.rollup, facts)
    if len(shape.join.tables) > 1 or policy.tables[shape.table].keep_days != 0:
        raise Refused(
            "A round reads one table, which names its own `unit` and keeps no rows.",
            "Give the devices a table of their own, with `keep_rows: 0d`, and leave joins to the queries.",
        )
    if shape.per_person:
        raise Refused(
            "A round can't collect a rollup that totals each person's rows first.",
            "Have each device keep its total as a row, and declare a plain rollup of those.",
        )
    _check_noise(wishes, rollup)
    exact = wishes.noise == "none"
    conditions = [to_form(test) for test in tree.uncapped(shape.aggregate.input).conditions]
    day, in_period = _period(wishes.day, shape.table, facts)
    keys = [_key(expr, shape, conditions, facts, exact) for _, expr in shape.aggregate.keys]

    epsilon, rows = Decimal(0) if exact else wishes.epsilon or policy.seal.epsilon, _rows(shape)
    tiered = rows is None and wishes.noise != "local"
    collector = _Collector(shape, conditions, wishes.bins, exact, _LEVEL_BITS)
    measures = collector.measures()
    if tiered and any(each.kind == "squares" for each in collector.statistics):
        bits = ((MAX_TOTAL // TIER_ROWS[-1] // wishes.max_reports).bit_length() - 2) // 2
        collector = _Collector(shape, conditions, wishes.bins, exact, min(bits, _LEVEL_BITS))
        measures = collector.measures()
    search, zone = None, policy.zone_of(shape.table)
    if None in keys:
        expr = shape.aggregate.keys[keys.index(None)][1]
        if len(keys) > 1 or expr.type != TEXT or collector.statistics != [Statistic(kind="count")]:
            raise Refused(
                f"The values of {spell(expr)} are not public.",
                "Declare the column's `values`, or bin it with FLOOR and declare `min` and `max`. "
                "To discover frequent strings, group by that text alone, with COUNT(*) alone.",
            )
        # More turns mean less chance in who reports when, and more noise. These keep the two about equal.
        turns = max(1, min(int(epsilon), MOST_TURNS))
        search = {"value": in_zone(to_form(expr), zone), "longest": wishes.length, "turns": turns}
        sent = {"format": 2, "statistics": share_out(DOWN.divide(epsilon, turns), collector.statistics)}
    else:
        listed = [key for key in keys if key]
        groups = math.prod(len(key.among) for key in listed) + bool(listed)
        sent = sending(epsilon, collector.statistics, groups, None if tiered else rows or 1)
        sent["keys"] = [key.model_dump() for key in listed]
    most = wishes.max_reports * (TIER_ROWS[-1] if tiered else rows or 1)
    if exact and any(most * each.bound >= 2**62 for each in measures.values()):
        raise Refused("An exact total could overflow.", "Lower --max-reports, or narrow the columns' ranges.")
    fields = {
        "table": shape.table,
        "where": ["and", *conditions, *in_period],
        "noise": wishes.noise,
        "min_batch": wishes.min_batch,
        "max_reports": wishes.max_reports,
    }
    recipe = Recipe(
        name=wishes.rollup,
        rollup=rollup,
        day=day,
        seconds=wishes.seconds or _usual_seconds(wishes.usual_days, len(STAGE_SHARES) if search else 1),
        measures=measures,
        layout=dict(shape.layout),
        rows=rows,
    )
    return Design(recipe, in_zone(fields | sent, zone), search)


def sending(epsilon: Decimal, statistics: list[Statistic], groups: int, rows: int | None) -> dict[str, Any]:
    """The fields that say what a device sends: up to so many rows, or else what all its rows add up to."""
    if rows is None:
        return in_tiers(epsilon, statistics, groups)
    return {"statistics": share_out(epsilon, statistics), "rows": rows}


def _usual_seconds(days: int | None, stages: int) -> int:
    return 86_400 * days // stages if days else 86_400


def _check_noise(wishes: Wishes, rollup: Rollup) -> None:
    noise = wishes.noise
    if (noise == "none") == (rollup.noise == "seal"):
        raise Refused(
            f"The rollup {wishes.rollup} has `noise: {rollup.noise}`, which does not fit --noise {noise}.",
            "Distributed and local rounds need `noise: seal`. The others need --noise none.",
        )
    if noise == "none" and wishes.epsilon:
        raise Refused("A round without noise has no epsilon: its queries pay.", "Leave out --epsilon.")


def _period(day: date | None, table: str, facts: Facts) -> tuple[date | None, list[Form]]:
    """The round's first day, and the conditions that keep a device to the rows of its chunk."""
    clock = facts.policy.time_of(table)
    if clock is None:
        if day:
            raise BadInput(f"{table} has no `time`, so a round of it has no period.", "Leave out --period.")
        return None, []
    last = clock.last or facts.today
    if day is None or not clock.first <= day <= last:
        raise BadInput(
            f"A round of {table} covers one {clock.chunk}, between {clock.first} and {last}.",
            "Name a day of it with --period.",
        )
    chunk = chunk_of(day, clock.chunk)
    first, end = max(chunk, clock.first), next_chunk(chunk, clock.chunk)
    end = min(end, clock.last + timedelta(days=1)) if clock.last else end
    column = ["column", clock.column.lower(), "timestamp"]
    return first, [["ge", column, literal_form(first, DATE)], ["lt", column, literal_form(end, DATE)]]


def _rows(shape: RollupShape) -> int | None:
    bounds = {measure.name: measure.bound for measure, _ in shape.measures if measure.bound}
    rows = bounds.pop(COUNT, 0)
    if bounds or rows % 1 or rows > MAX_ROWS:
        raise Refused(
            f"In a round, `bounds` may hold only COUNT(*): the rows that a device sends, up to {MAX_ROWS}.",
            "A sum is bounded by the `min` and `max` of its columns.",
        )
    return int(rows) or None


class _DomainNames(tree.Names):
    """Ids apart from those that the rollup has used."""

    def column(self, type: SqlType, origin: tuple[str, str] | None = None, source: str = "") -> Col:
        return Col(type, f"domain_{super().column(type).id}", origin, source)


def _never_null(form: Form, conditions: list[Form]) -> bool:
    return ["not", ["is_null", form]] in conditions


def _key(expr: Expr, shape: RollupShape, conditions: list[Form], facts: Facts, exact: bool) -> Key | None:
    """None if the key's values are not public."""
    form, names = to_form(expr), _DomainNames()
    column = names.column(expr.type)
    values: Iterable[Any]
    if domain := find_domain(shape.aggregate.input, ((column, expr),), facts, names):
        listed = PUBLIC.select(domain.relation, [("value", column)])
        values = [value for (value,) in evaluate(f"FROM ({listed}) ORDER BY 1")]
    else:
        low, high = range_of(expr, facts.policy)
        if not (is_whole(expr) and high - low < _MOST_KEY_VALUES):
            return None
        read = [node for node in forms.nodes(form) if node[0] == "column"]
        nullable = not all(_never_null(node, conditions) for node in read)
        values = [*range(math.ceil(low), math.floor(high) + 1), *[None] * nullable]
    if not values:
        raise Refused(f"The rollup's filter leaves {spell(expr)} no value.", "Correct the WHERE clause.")
    if exact:  # An exact rollup can't mark a cell as pooled, so that cell would pass for NULL in every key.
        rest = _UNLISTED if expr.type == TEXT else None
        values = [*(value for value in values if value != rest), rest]
    among = tuple(literal_form(value, expr.type) for value in values)
    return Key(value=form, among=among, last_takes_rest=exact)


class _Collector:
    """Finds the statistics behind the measures. Equal ones are sent, and paid for, once."""

    def __init__(self, shape: RollupShape, conditions: list[Form], bins: int, exact: bool, bits: int) -> None:
        self._shape, self._conditions, self._bins, self._exact = shape, conditions, bins, exact
        self._bits = bits
        self.statistics: list[Statistic] = []

    def measures(self) -> dict[str, Stored]:
        shape = self._shape
        stored = {measure.name: self._stored(measure, value) for measure, value in shape.measures[1:]}
        # Every rollup lists COUNT(*), but a round spends epsilon on it only if the SQL asks for it.
        written = any(ROWS in statistic_of(agg, shape.rows)[1] for _, agg in shape.aggregate.aggs)
        if written or self._exact or not stored or Statistic(kind="count") in self.statistics:
            stored[COUNT] = Stored(terms={self._place(Statistic(kind="count")): 1})
        return stored

    def _place(self, statistic: Statistic) -> int:
        if statistic not in self.statistics:
            self.statistics.append(statistic)
        return self.statistics.index(statistic)

    def _count(self, form: Form) -> int:
        is_certain = form[0] == "literal" or _never_null(form, self._conditions)
        return self._place(Statistic(kind="count", value=forms.TRUE if is_certain else form))

    def _stored(self, measure: Measure, value: Expr) -> Stored:
        value = bare(value)
        if measure.kind == "count":
            return Stored(terms={self._count(to_form(value)): 1})
        if measure.kind == "distinct":
            raise Refused(
                f"A round cannot collect {measure.label}.", "With one row a device, COUNT(*) counts devices."
            )
        if measure.kind == "histogram":
            return Stored(terms={self._place(self._histogram(measure, value)): 1})
        if isinstance(value, Call) and value.op == "mul" and bare(value.args[0]) == bare(value.args[1]):
            return self._sum(measure, bare(value.args[0]), squared=True)
        return self._sum(measure, value, squared=False)

    def _range(self, measure: Measure, value: Expr) -> tuple[float, float]:
        low, high = range_of(value, self._shape.policy)
        if not max(abs(low), abs(high)) < 1e15:
            raise Refused(f"A round needs a public range for {measure.label}.", _RANGE_HINT)
        return low, high

    def _histogram(self, measure: Measure, value: Expr) -> Statistic:
        if self._exact:
            raise Refused(
                "A round without noise cannot collect quantiles.", "Group by bins such as FLOOR(x / 10)."
            )
        low, high = self._range(measure, value)
        bins, step = self._bins, (high - low) / self._bins or 1
        if is_whole(value):  # Each bin holds equally many whole numbers, and no edge falls on one.
            step = math.ceil((high - low + 1) / bins)
            bins, low = math.ceil((high - low + 1) / step), math.ceil(low) - 0.5
        return Statistic(kind="histogram", value=to_form(value), low=low, step=step, levels=bins)

    def _sum(self, measure: Measure, value: Expr, squared: bool) -> Stored:
        """A value is (v + shift) * 2 ** grid, where v is the whole number that the device sends."""
        low, high = self._range(measure, value)
        grid = math.frexp(high - low)[1] - self._bits
        grid = max(grid, 0 if is_whole(value) else -200)
        step, form = 2.0**grid, to_form(value)
        shift = math.floor(low / step)
        levels = max(math.ceil(high / step) - shift, 1)
        bound = max(abs(shift), abs(shift + levels))
        scale: dict[str, Any] = {"value": form, "low": shift * step, "step": step, "levels": levels}
        terms = {self._place(Statistic(kind="squares" if squared else "sum", **scale)): 1}
        if shift:
            terms[self._count(form)] = shift**2 if squared else shift
        if shift and squared:
            terms[self._place(Statistic(kind="sum", **scale))] = 2 * shift
        return Stored(terms=terms, grid=2 * grid if squared else grid, bound=bound**2 if squared else bound)
