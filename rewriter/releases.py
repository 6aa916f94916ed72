"""Collects the query's aggregates across people, and turns each into a `Release`."""

from dataclasses import dataclass, replace

from policy.errors import Refused, TooLarge
from policy.types import DOUBLE, quote_name
from rewriter import tree
from rewriter.binding.functions import INTERVAL_ENDS
from rewriter.binding.sketches import SET, check_not_per_person
from rewriter.domains import KeyDomain, find_domain
from rewriter.facts import Facts
from rewriter.fan_out import work_of
from rewriter.measures import ROWS, Total, as_result, describe, statistic_of, summed_exactly
from rewriter.owners import owner_of
from rewriter.people.tracked import UNIT, Tracked
from rewriter.plan import OWNER, Domain, Key, Measure, Release, Statistic
from rewriter.render import GUARDED, PRIVATE, PUBLIC
from rewriter.scalars import logic, numbers
from rewriter.scalars.coercion import literal
from rewriter.sealed.source import choose_sources
from rewriter.spelling import spell
from rewriter.tree import Agg, Aggregate, Call, Col, Expr, Names, Relation
from rewriter.tuning import tuned_rows
from rewriter.weighting import Sources, Weighting, weigh

MOST_RELEASES = 40


@dataclass
class _Draft:
    name: str
    aggregate: Aggregate
    rows: Tracked
    domain: KeyDomain | None
    lookup: bool
    """Its keys are the values that an enclosing query looks up; other rows do not matter."""
    inner: bool


class Releases:
    def __init__(
        self, facts: Facts, names: Names, epsilon: float, weighting: Weighting | None = None
    ) -> None:
        self.facts, self.names, self._epsilon = facts, names, epsilon
        self._weighting = weighting
        self.notes: list[str] = []
        self.intervals: dict[Col, tuple[Expr, Expr]] = {}
        """For each released double, the columns that hold the ends of its interval."""
        self.withholding: set[str] = set()
        """The releases that may leave groups out."""
        self._drafts: dict[object, _Draft] = {}

    def release(self, aggregate: Aggregate, rows: Tracked, enclosing: Relation, *, inner: bool) -> Relation:
        """The relation that stands for `aggregate` from here on. It reads no private row."""
        if any(isinstance(node, Call) and node.op in INTERVAL_ENDS for node in tree.walk(aggregate)):
            raise Refused(
                "INTERVAL_LOW and INTERVAL_HIGH apply to noisy results.", "Put them around an aggregate."
            )
        for part in (
            aggregate.input,
            *(key for _, key in aggregate.keys),
            *(a for _, agg in aggregate.aggs for a in agg.args),
        ):
            check_not_per_person(part)
        if not tree.free_columns(aggregate):
            domain = (
                find_domain(aggregate.input, aggregate.keys, self.facts, self.names)
                if aggregate.keys
                else None
            )
            return self._read(self._draft(aggregate, rows, domain, lookup=False, inner=inner), aggregate)
        return self._correlated(aggregate, rows, enclosing)

    def _correlated(self, aggregate: Aggregate, rows: Tracked, enclosing: Relation) -> Relation:
        """Releases the aggregate for every value of the correlating keys, and looks the row's value up."""
        block, outer = tree.as_block(aggregate.input), tree.free_columns(aggregate)
        matches: list[tuple[Col, Expr, Expr]] = []
        rest = []
        for condition in block.conditions:
            sides = condition.args if isinstance(condition, Call) and condition.op == "eq" else ()
            asked = [side for side in sides if (read := tree.free_columns(side)) and read <= outer]
            own = [side for side in sides if not tree.free_columns(side) & outer]
            if asked and own:
                key, value = numbers.canonical(own[0]), numbers.canonical(asked[0])
                matches.append((self.names.column(key.type), key, value))
            else:
                rest.append(condition)
        keys = aggregate.keys + tuple((column, own) for column, own, _ in matches)
        results = tuple((self.names.column(column.type), agg) for column, agg in aggregate.aggs)
        grouped = Aggregate(
            tree.Block(block.leaves, tuple(rest)), keys, aggregate.aggs if aggregate.keys else results
        )
        if tree.free_columns(grouped):
            raise Refused(
                "A subquery that aggregates across people can be correlated only by equalities in its WHERE.",
                "Group it by the correlating keys in a CTE, and join that.",
            )
        asked_keys = tuple((column, asked) for column, _, asked in matches)
        domain = None if aggregate.keys else find_domain(enclosing, asked_keys, self.facts, self.names)
        # Declared values may miss some that are asked for, and then the answer must say so.
        lookup = domain is not None and not domain.declared
        if not lookup:
            domain = find_domain(grouped.input, keys, self.facts, self.names) or domain
        draft = self._draft(grouped, replace(rows, relation=grouped.input), domain, lookup=lookup, inner=True)
        found = tree.join(
            self._read(draft, grouped), where=tuple(logic.equal(c, asked) for c, asked in asked_keys)
        )
        if aggregate.keys:
            return found
        # Without GROUP BY there is one row even if nothing matches, and its counts are 0.
        picked = tuple((self.names.column(c.type), Agg(c.type, "the", (c,))) for c, _ in results)
        outputs = tuple(
            (column, logic.choose("coalesce", value, literal(0)) if agg.func == "count" else value)
            for (column, agg), (value, _) in zip(aggregate.aggs, picked, strict=True)
        )
        return tree.Extend(Aggregate(found, (), picked), outputs)

    def _draft(
        self, aggregate: Aggregate, rows: Tracked, domain: KeyDomain | None, *, lookup: bool, inner: bool
    ) -> _Draft:
        """An aggregate that appears twice, as a CTE's may, is drawn once, so that both uses agree."""
        identity = _renumbered(tree.join(aggregate, *([domain.relation] if domain else [])))
        name = f"release_{len(self._drafts) + 1}"
        draft = self._drafts.setdefault(identity, _Draft(name, aggregate, rows, domain, lookup, inner))
        draft.inner |= inner
        if len(self._drafts) > MOST_RELEASES:
            raise TooLarge(f"The query has over {MOST_RELEASES} private aggregations.", "Split it up.")
        return draft

    def _read(self, draft: _Draft, aggregate: Aggregate) -> Relation:
        stored = [(column, f"k{place}") for place, (column, _) in enumerate(aggregate.keys)]
        outputs = []
        for place, (column, agg) in enumerate(aggregate.aggs):
            value, low, high = map(
                self.names.column, (agg.type if agg.func == SET else DOUBLE, DOUBLE, DOUBLE)
            )
            stored += [(value, f"s{place}"), (low, f"s{place}_low"), (high, f"s{place}_high")]
            self.intervals[value] = low, high
            if agg.type.is_time:
                self.intervals[column] = as_result(low, agg), as_result(high, agg)
            outputs.append((column, as_result(value, agg)))
        source = quote_name(draft.name)
        if aggregate.keys and (draft.domain is None or not aggregate.aggs):
            self.withholding.add(source)
        return tree.Extend(tree.Stored(source, tuple(stored)), tuple(outputs))

    def finish(self) -> tuple[Release, ...]:
        return tuple(self._release(draft) for draft in self._drafts.values())

    def _release(self, draft: _Draft) -> Release:
        aggregate, rows = draft.aggregate, draft.rows
        totals, statistics = _statistics(draft)

        def choose(grouped: Aggregate, wanted: dict[Total, str], notes: list[str]) -> Sources:
            return choose_sources(grouped, rows, wanted, self.facts, notes, self._epsilon)

        weighed = None
        if self._weighting and aggregate.aggs:
            weighed = weigh(aggregate, rows, self._weighting, self.facts, self.names, choose, self.notes)
            aggregate, totals = weighed.aggregate, weighed.totals
        sealed, noisy, has_open_rows = weighed.sources if weighed else choose(aggregate, totals, self.notes)
        owner, stability = owner_of(aggregate, rows, self.facts)
        measures: list[Measure] = []
        outputs = [(OWNER, owner), *((f"k{place}", key) for place, (_, key) in enumerate(aggregate.keys))]
        one_row_each = any(link.unique and link.kind == UNIT for link in rows.links.values())
        for total, name in totals.items():
            measure, value = describe(total, name, rows, self.facts.policy)
            measure, value = summed_exactly(measure, value)
            if total.written and not sealed:  # Hashed as written, so that Presto's sketches merge with it.
                measure, value = replace(measure, type=total.written.type), total.written
            elif measure.once_per_group and not (sealed or noisy) and owner == rows.person:
                measure = replace(measure, kind="people")
            if (one_row_each and measure.kind != "sum") or (measure.once_per_group and not aggregate.keys):
                measure = replace(measure, bound=1)
            measures.append(measure)
            outputs.append((name, value))
        if draft.lookup and draft.domain:  # The keys are distinct, so this join only spares work.
            wanted = tuple(logic.equal(column, key) for column, key in draft.aggregate.keys)
            aggregate = replace(
                aggregate, input=tree.join(aggregate.input, draft.domain.relation, where=wanted)
            )
        if any(isinstance(node, tree.Stored) for node in tree.walk(aggregate)):
            self.notes.append(
                "An inner aggregate was released first. The intervals take its noisy value as exact."
            )
        return Release(
            draft.name,
            tuple(Key(f"k{place}", column.type) for place, (column, _) in enumerate(draft.aggregate.keys)),
            self._domain(draft),
            tuple(measures),
            statistics,
            PRIVATE.select(aggregate.input, outputs) if has_open_rows else None,
            sealed,
            disjoint=owner != rows.person,
            stability=stability,
            noisy=noisy,
            tuned=tuned_rows(aggregate, outputs, self.facts) if has_open_rows else None,
            weighted=weighed.reweighted if weighed else None,
            work=work_of(aggregate, self.facts) if has_open_rows else None,
            guarded_sql=GUARDED.select(aggregate.input, outputs) if has_open_rows else None,
        )

    def _domain(self, draft: _Draft) -> Domain | None:
        if draft.domain is None:
            return None
        keys = [(f"k{place}", column) for place, (column, _) in enumerate(draft.aggregate.keys)]
        return Domain(
            PUBLIC.select(draft.domain.relation, keys),
            after_release=any(isinstance(node, tree.Stored) for node in tree.walk(draft.domain.relation)),
            complete=draft.lookup or not draft.domain.declared,
            hide_empty=not draft.aggregate.aggs,
        )


def _statistics(draft: _Draft) -> tuple[dict[Total, str], tuple[Statistic, ...]]:
    totals: dict[Total, str] = {}

    def name_of(total: Total) -> str:
        return totals.setdefault(total, f"m{len(totals)}")

    statistics = []
    for place, (_, agg) in enumerate(draft.aggregate.aggs):
        kind, parts = statistic_of(agg, draft.rows)
        names = tuple(map(name_of, parts))
        presence = None
        if draft.inner and agg.func != "count" and not parts[0].flip:
            presence = name_of(Total("count", parts[0].value)) if parts[0].kind == "sum" else names[0]
        statistics.append(Statistic(f"s{place}", kind, names, agg.quantile, presence, spell(agg)))
    if not totals and draft.domain:
        name_of(ROWS)  # SELECT DISTINCT shows the keys whose count stands out
    return totals, tuple(statistics)


def _renumbered(node: tree.Node) -> tree.Node:
    columns = dict.fromkeys(inner for inner in tree.walk(node) if isinstance(inner, Col))
    return tree.substitute(node, {column: replace(column, id=f"c{n}") for n, column in enumerate(columns)})
