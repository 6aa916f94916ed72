"""Collects the query's aggregates across people, and turns each into a `Release`."""

from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

from policy.errors import Refused
from policy.types import INTEGER, quote_name
from rewriter import estimates, tree
from rewriter.binding.functions import INTERVAL_ENDS
from rewriter.binding.sketches import check_not_per_person
from rewriter.domains import find_domain
from rewriter.drafts import Draft, Drafts, adds_up
from rewriter.facts import Facts, PublishedRun
from rewriter.meaning import meaning_of
from rewriter.measures import (
    ROWS,
    Total,
    describe,
    never_null,
    share_of,
    side_of,
    statistic_of,
    summed_exactly,
    witness_of,
)
from rewriter.people.tracked import UNIT, Link, Tracked
from rewriter.plan import SUBJECT, Domain, Doubt, Key, Measure, Regrouping, Release, Statistic
from rewriter.presence.plan import asks_when, from_sketches
from rewriter.price import work_of
from rewriter.ranges import changed_since
from rewriter.regrouping import Regrouper
from rewriter.render import GUARDED, PRIVATE, PUBLIC
from rewriter.scalars import logic, numbers
from rewriter.scalars.coercion import TRUE, literal
from rewriter.sealed.centres import centrings
from rewriter.sealed.source import choose_sources, reads_at_rest, runs_read, touches_sealed_time
from rewriter.sealed.suggestion import NotCovered
from rewriter.sealed.within_chunks import named_totals
from rewriter.spelling import spell
from rewriter.subjects import subject_of
from rewriter.tree import Agg, Aggregate, Call, Col, Expr, Names, Relation
from rewriter.tuning import tuned_rows
from rewriter.unmatched import unmatched
from rewriter.weighting import Sources, Weighting, weigh

_CHECK_SHARE = Fraction(1, 4)
"""The claim on epsilon of a count that the query didn't ask for."""
_LOW_CAP = 1000
_CUT_ROWS = (
    "The cap on a join may have cut some people's rows, so the intervals are open, and the values are NULL "
    "if it surely cut many. Join fewer tables that have many rows for one person."
)
_OTHER_RANGE = (
    "Some of this time was sealed under another `min` or `max` of {}.{}, so the intervals are open."
)
_ALWAYS = "SELECT FALSE"
"""As a `Doubt`, it opens the intervals."""
_WITHHELD_MATCHES = (
    "The values are NULL, because they rest on an inner aggregate that withheld the keys of many rows. "
    "Make its keys public or coarser, or spend more epsilon."
)


class Releases:
    def __init__(
        self,
        facts: Facts,
        names: Names,
        epsilon: float,
        weighting: Weighting | None = None,
        listing: bool = False,
        published: frozenset[PublishedRun] = frozenset(),
        approximate: bool = False,
    ) -> None:
        self._approximate = approximate
        self.facts, self.names, self._epsilon = facts, names, epsilon
        self._weighting, self._listing, self._published = weighting, listing, published
        self.notes: list[str] = []
        self.drafts = Drafts(names)
        self.regrouper = Regrouper(self.drafts)

    @property
    def withholding(self) -> set[str]:
        """The releases whose keys are selected privately, or shown only where they stand out."""
        keyed = (draft for draft in self.drafts.all() if draft.aggregate.keys)
        return {quote_name(draft.name) for draft in keyed if draft.domain is None or not draft.aggregate.aggs}

    def release(
        self, aggregate: Aggregate, rows: Tracked, enclosing: Relation, *, inner: bool, keeps_empty: bool
    ) -> Relation:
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
            draft = self._draft(Draft("", aggregate, rows, domain, inner=inner, keeps_empty=keeps_empty))
            return self.drafts.read(draft, aggregate)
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
        draft = self._draft(Draft("", grouped, replace(rows, relation=grouped.input), domain, lookup, True))
        found = tree.join(
            self.drafts.read(draft, grouped), where=tuple(logic.equal(c, asked) for c, asked in asked_keys)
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

    def _draft(self, new: Draft) -> Draft:
        doubts = [self._cut_by(cap) for cap in tree.walk(new.aggregate) if isinstance(cap, tree.Cap)]
        for lacks_rows in self.regrouper.joined_in(new.aggregate):
            sql = PUBLIC.select(tree.ONE_ROW, [("void", logic.case([(lacks_rows, TRUE)]))])
            doubts.append(Doubt(sql, _WITHHELD_MATCHES))
        return self.drafts.add(replace(new, doubts=list(dict.fromkeys(filter(None, doubts)))))

    def _cut_by(self, cap: tree.Cap) -> Doubt | None:
        """Releases how many people a low cap on a join cuts, since their rows are simply missing."""
        if cap.rows >= _LOW_CAP:
            return None
        if touches_sealed_time(cap.input, self.facts):  # The rows are gone, and can't be counted.
            return Doubt(_ALWAYS, _CUT_ROWS)
        subject = tuple((self.names.column(column.type), column) for column in cap.subject)
        size, people = self.names.column(INTEGER), self.names.column(INTEGER)
        count = Agg(INTEGER, "count", ())
        over = tree.join(
            Aggregate(cap.input, subject, ((size, count),)), where=(logic.less(literal(cap.rows), size),)
        )
        person = subject[0][0]
        rows = Tracked(over, person, {person: Link(UNIT, person, unique=len(subject) == 1)})
        name = self.drafts.add(
            Draft("", Aggregate(over, (), ((people, count),)), rows, None, checks=True)
        ).name
        return Doubt(
            f"SELECT CASE WHEN s0_high >= 1 THEN s0 > 2.3 * (s0_high - s0) END FROM {name}", _CUT_ROWS
        )

    def finish(self) -> tuple[Release, ...]:
        """A query that could get nothing but noise is refused, which is free."""
        empty = [unmatched(draft.aggregate, self.facts) for draft in self.drafts.all() if not draft.checks]
        if all(each and each.sure for each in empty) and (first := next(iter(empty), None)):
            raise first
        self.notes += [each.note for each in empty if each]
        return tuple(each for draft in self.drafts.all() for each in self._from_any_source(draft))

    def _from_any_source(self, draft: Draft) -> list[Release]:
        try:
            return self._releases(draft, self._approximate)
        except Refused:
            if self._weighting or not asks_when(draft, self.facts):
                raise
            unsourced, totals = self._release(draft, reads=False), self._totals(draft)[2]
            if not (found := from_sketches(draft, unsourced, totals, self._release, self.facts, self.names)):
                raise
            return [found]

    def _releases(self, draft: Draft, models: bool = False) -> list[Release]:
        """Its own release, or else the parts of its estimate. What public facts can list needs no rollup."""
        if touches_sealed_time(draft.aggregate, self.facts):
            draft = named_totals(draft, self.facts)
            if not self._weighting and (centred := self._centred(draft)):
                return [centred]
        try:
            return [self._release(draft)]
        except NotCovered as refusal:
            release = self._release(draft, reads=False)
            if self._listing and release.meaning and release.meaning.lists and not release.meaning.timed:
                return [release]
            wanted, found = estimates.Wanted(draft, release, self._totals(draft)[2]), None
            if estimates.can_estimate(wanted) and not self._weighting:
                found = estimates.interpolated(wanted, refusal, self._release, self.facts, self.names)
                if models and not found:
                    found = estimates.modelled(wanted, self._releases, self.facts, self.names)
            if not found:
                raise
            return found

    def _centred(self, draft: Draft) -> Release | None:
        noted = len(self.notes)
        for centring in centrings(draft.aggregate, self.facts):
            with suppress(NotCovered):
                if release := centring.restored(self._release(replace(draft, aggregate=centring.aggregate))):
                    return release
            del self.notes[noted:]
        return None

    def _totals(self, draft: Draft) -> tuple[Aggregate, Regrouping, dict[Total, str], tuple[Statistic, ...]]:
        """With a count of the rows, where later SQL needs one."""
        aggregate, regrouping = draft.aggregate, draft.regrouping
        lists_keys = bool(draft.domain or (aggregate.keys and reads_at_rest(aggregate, self.facts)))
        if regrouping.summed or regrouping.rest or (regrouping.singly and lists_keys):
            counting = (self.names.column(INTEGER), Agg(INTEGER, "count", ()))
            aggregate = replace(aggregate, aggs=(*aggregate.aggs, counting))
            adding = tuple(f"s{place}" for place, (_, agg) in enumerate(aggregate.aggs) if adds_up(agg))
            regrouping = replace(regrouping, totals=adding, keeps_empty=draft.keeps_empty)
        return aggregate, regrouping, *_statistics(aggregate, draft, lists_keys)

    def _release(self, draft: Draft, *, reads: bool = True) -> Release:
        aggregate, regrouping, totals, statistics = self._totals(draft)
        rows = draft.rows
        asked = _statistics(draft.aggregate, draft, lists_keys=True)[0]

        def choose(grouped: Aggregate, wanted: dict[Total, str], notes: list[str]) -> Sources:
            if not reads:
                return None, None, False
            return choose_sources(grouped, rows, wanted, self.facts, notes, self._epsilon, self._published)

        weighed = None
        if self._weighting and aggregate.aggs and not draft.checks:
            weighed = weigh(aggregate, rows, self._weighting, self.facts, self.names, choose, self.notes)
            aggregate, totals = weighed.aggregate, weighed.totals
        sealed, noisy, has_open_rows = weighed.sources if weighed else choose(aggregate, totals, self.notes)
        subject, stability = subject_of(aggregate, rows, self.facts)
        runs = runs_read(sealed, noisy, self.facts)
        changed = {origin for run in runs for origin in changed_since(run, self.facts.policy)}
        read = {node.origin for node in tree.walk(aggregate) if isinstance(node, Col) and node.origin}
        stale = [Doubt(_ALWAYS, _OTHER_RANGE.format(*origin)) for origin in sorted(changed & read)]
        values: list[tuple[Measure, Expr]] = []
        one_row_each = any(link.unique and link.kind == UNIT for link in rows.links.values())
        for total, name in totals.items():
            measure, value = describe(total, name, rows, self.facts.policy)
            measure, value = summed_exactly(measure, value)
            if total.written and not sealed:  # Hashed as written, so that Presto's sketches merge with it.
                measure, value = replace(measure, type=total.written.type), total.written
            elif measure.once_per_group and not (sealed or noisy) and subject == rows.person:
                measure = replace(measure, kind="people")
            if (one_row_each and measure.kind != "sum") or (measure.once_per_group and not aggregate.keys):
                measure = replace(measure, bound=1)
            if draft.checks or (total not in asked and not weighed):
                measure = replace(measure, share=_CHECK_SHARE)
            if measure.kind == "sum" and (stale or not all(run.ranges for run in runs)):
                measure = replace(measure, low=None, high=None)
            values.append((measure, value))
        outputs = [(SUBJECT, subject), *((f"k{place}", key) for place, (_, key) in enumerate(aggregate.keys))]
        outputs += [(measure.name, value) for measure, value in values]
        if draft.lookup and draft.domain:  # The keys are distinct, so this join only spares work.
            wanted = tuple(logic.equal(column, key) for column, key in draft.aggregate.keys)
            aggregate = replace(
                aggregate, input=tree.join(aggregate.input, draft.domain.relation, where=wanted)
            )
        if any(isinstance(node, tree.Stored) for node in tree.walk(aggregate)):
            self.notes.append(
                "An inner aggregate was released first. The intervals take its noisy value as exact."
            )
        release = Release(
            draft.name,
            tuple(Key(f"k{place}", column.type) for place, (column, _) in enumerate(draft.aggregate.keys)),
            self._domain(draft),
            tuple(measure for measure, _ in values),
            statistics,
            PRIVATE.select(aggregate.input, outputs) if has_open_rows else None,
            sealed,
            disjoint=subject != rows.person,
            stability=stability,
            noisy=noisy,
            tuned=tuned_rows(aggregate, outputs, self.facts) if has_open_rows else None,
            weighted=weighed.reweighted if weighed else None,
            work=work_of(aggregate, self.facts, values) if has_open_rows else None,
            guarded_sql=GUARDED.select(aggregate.input, outputs) if has_open_rows else None,
            regrouping=regrouping,
            doubts=(*draft.doubts, *stale),
        )
        meaning = None if self._weighting else meaning_of(draft, release, totals, self.facts)
        return replace(release, meaning=meaning)

    def _domain(self, draft: Draft) -> Domain | None:
        if draft.domain is None:
            return None
        keys = [(f"k{place}", column) for place, (column, _) in enumerate(draft.aggregate.keys)]
        aggregate, held = draft.aggregate, None
        after_release = any(isinstance(node, tree.Stored) for node in tree.walk(draft.domain.relation))
        has_means = any(agg.func not in ("count", "sum") for _, agg in aggregate.aggs)
        if has_means and draft.domain.beyond_batches and not (draft.lookup or after_release):
            held = find_domain(aggregate.input, aggregate.keys, self.facts, self.names, covered=True)
        return Domain(
            PUBLIC.select(draft.domain.relation, keys),
            after_release=after_release,
            covered_sql=PUBLIC.select(held.relation, keys) if held else None,
            complete=draft.lookup or not draft.domain.declared,
            hide_empty=not draft.aggregate.aggs,
        )


def _statistics(
    aggregate: Aggregate, draft: Draft, lists_keys: bool
) -> tuple[dict[Total, str], tuple[Statistic, ...]]:
    totals: dict[Total, str] = {}

    def name_of(total: Total) -> str:
        if total.kind == "count" and never_null(total.value, aggregate, draft.rows):
            total = ROWS
        return totals.setdefault(total, f"m{len(totals)}")

    statistics = []
    for place, (_, agg) in enumerate(aggregate.aggs):
        kind, parts = statistic_of(agg, draft.rows)
        names = tuple(map(name_of, parts))
        presence = None
        if draft.inner and agg.func != "count" and not parts[0].flip:
            presence = name_of(Total("count", parts[0].value)) if parts[0].kind == "sum" else names[0]
        statistics.append(
            Statistic(f"s{place}", kind, names, share_of(agg), presence, spell(agg), side=side_of(agg))
        )
    if not totals and lists_keys:
        name_of(ROWS)  # SELECT DISTINCT shows the keys whose count stands out
    for place, (_, agg) in enumerate(aggregate.aggs):
        if agg.func != "count" and not (aggregate.keys and agg.func == "sum"):  # An empty group's sum is 0.
            statistics[place] = replace(statistics[place], witness=witness_of(agg, totals, draft.rows))
    return totals, tuple(statistics)
