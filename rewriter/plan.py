"""`Plan`: all that passes from the rewriter to the rest. Its SQL is DuckDB's, generated and total.

The SQL reads these relations:

- `rows_table(t)`: a public table, or the open rows of a private one, which also have `PERSON` and `CHUNK`
- `cells_table(r)`: all stored cells of a rollup: `RUN`, `CHUNK`, `BAND`, `WEIGHT`, dimensions and measures
- `grid_table(r)`: the public keys of its cells with noise at rest: `RUN`, `CELL`, `CHUNK` and dimensions, the
  last two with their `pooled_column`
- `noisy_table(r)`: its noisy cells, with `CELL`, `RUN`, `CHUNK`, `DETAIL`, dimensions and measures
- `Release.name`: an earlier release, with its keys and, for each of its `columns` `s`, the doubles `s`,
  `s_low` and `s_high`
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from typing import Literal

from policy.types import SqlType, Value, quote_name
from rewriter.facts import SKETCH_KEY, Layout, NoisyRollup, RestRollup
from rewriter.tree import Expr
from rewriter.work import Work
from sketches.bitmap import FINE, STORED, Shape

PERSON = "_person"
"""BIGINT: a keyed hash of the canonical id, so it depends on no other person."""
CHUNK = "_chunk"
BATCH = "_chunk_batch"
"""BIGINT: the batch that brought a stored row. No query reads it."""
SUBJECT = "_owner"
"""BIGINT: whose contribution is clipped. The person, or the person in one chunk."""
RUN = "_run"
CODED = "_coded "
"""Before a private table's text column, names its twin: the same values, perhaps as an ENUM."""
WEIGHT = "_weight"
BAND = "_band"
CELL = "_cell"
DETAIL = "_detail"
KEPT = "_kept"

ROWS_LEFT_OUT, FEW_SHOWN, MANY_WITHHELD = "rows_left_out", "few_shown", "many_withheld"
"""Of a release with a `Regrouping.rest`: the rows in no group that it shows; and 1 or 0 for whether they
could be many groups beside those shown, and whether they are many beside the other rows."""

UNBOUNDED = 1e30
"""Stands for an end of an interval about which nothing is known."""


def has_twin(column: str, columns: Iterable[str]) -> bool:
    """Not if one of the table's own `columns` has the twin's name, which DuckDB matches in any case."""
    return (CODED + column).lower() not in map(str.lower, columns)


def rows_table(table: str) -> str:
    return quote_name(f"rows_{table}")


def cells_table(rollup: str) -> str:
    return quote_name(f"cells_{rollup}")


def noisy_table(rollup: str) -> str:
    return quote_name(f"noisy_{rollup}")


def grid_table(rollup: str) -> str:
    return quote_name(f"grid_{rollup}")


def pooled_column(dimension: str) -> str:
    """Beside a dimension or CHUNK: the cell holds the rows of all values that are not listed."""
    return f"{dimension}_pooled"


def size_column(measure: str) -> str:
    """Beside a stored sketch or histogram: how many values or rows stand behind it, in bands like a count."""
    return f"{measure}_size"


def rest_table(release: str) -> str:
    """With a `Regrouping.rest`: one row, on what the release's groups leave out."""
    return f"{release}_rest"


def keys_table(release: str) -> str:
    """Of a part of an `Estimate`: `CELL`, which numbers its groups, and their keys."""
    return f"{release}_keys"


def rest_columns(statistic: str) -> tuple[str, str, str]:
    """Of a count or a sum: its total outside the groups shown, the most in one group left out, and how many
    of the groups shown have more than that."""
    return f"{statistic}_rest", f"{statistic}_most", f"{statistic}_larger"


def variance_column(measure: str) -> str:
    return f"{measure}_variance"


@dataclass(frozen=True)
class Key:
    name: str
    type: SqlType


@dataclass(frozen=True)
class Flip:
    """A distinct count that is released as a flipped sketch, at an epsilon of its own."""

    epsilon: Decimal
    shape: Shape
    placed: bool = False
    """The values are the positions of bits already, and are not hashed."""


@dataclass(frozen=True)
class Measure:
    """One column of the rows, to be clipped per subject and totalled. NULLs add nothing.

    - count: how many values are not NULL
    - sum: their sum
    - people: how many subjects have a value (open rows only)
    - distinct: how many different values; exact on open rows alone, else by sketch
    - histogram: the weight in each bin, for quantiles; the column is a DOUBLE
    """

    name: str
    kind: Literal["count", "sum", "people", "distinct", "histogram"]
    type: SqlType
    low: float | None = None
    high: float | None = None
    """The declared range of one row's value. It guides accuracy and is never relied on for privacy."""
    bits: int = 0
    """For a histogram: each octave has 2 ** bits bins."""
    whole: bool = False
    """For a histogram: every value is a whole number."""
    once_per_group: bool = False
    """For `distinct`: the value is the person, so a subject moves each group's count by at most 1."""
    bound: float | None = None
    """The L1 bound on a subject in these rows, where it is declared or follows from the query."""
    scaled_like: str | None = None
    """In a rollup: a count that shares the clipping and the bound of this other count."""
    label: str = ""
    flip: Flip | None = None
    extreme: Literal["min", "max"] | None = None
    """For a histogram that serves only this end: open rows add just each subject's extreme in each group."""
    share: Fraction = Fraction(1)
    """Its claim on epsilon, where an ordinary draw has 1."""
    settled: bool = False
    """It tops up an earlier draw, whose bound it takes."""

    @property
    def adds_up(self) -> bool:
        return self.kind not in ("distinct", "histogram")

    @property
    def signs(self) -> tuple[bool, bool]:
        """Whether a value can be negative, and whether one can be positive."""
        if self.kind != "sum":
            return False, True
        return self.low is None or self.low < 0, self.high is None or self.high > 0


StatisticKind = Literal[
    "total", "avg", "var_pop", "var_samp", "stddev_pop", "stddev_samp", "covar_pop", "covar_samp", "corr",
    "regr_slope", "regr_intercept", "regr_r2", "quantile", "min", "max", "sketch",
]  # fmt: skip


@dataclass(frozen=True)
class Statistic:
    """A released column, computed from noisy measures.

    `measures` by kind: total (any one but a histogram); avg (n, x); variances (n, x, xx);
    covariances (n, x, y, xy); corr and regr_r2 (n, x, y, xy, xx, yy);
    regr_slope and regr_intercept (n, y, x, xy, xx); quantile, min and max (a histogram);
    sketch (a distinct count with a `flip`; its column is text).
    """

    name: str
    kind: StatisticKind
    measures: tuple[str, ...]
    quantile: float = 0.5
    null_without: str | None = None
    """A count: the value is NULL where that noisy count is under one half."""
    label: str = ""
    witness: str | None = None
    """A count that is drawn anyway: the value is NULL where that is surely 0, as SQL's is over no rows."""
    side: int = 0
    """Between two values, a discrete quantile takes the smaller (-1) or the larger (1)."""
    centre: float = 0
    """For a mean: what was taken from each value, and so is to be added to it."""


@dataclass(frozen=True)
class Moment:
    """A sum that can be drawn about a centre. The measure `count` counts its values."""

    count: str
    factors: tuple[str, ...] = ()
    """For a sum of products, the two plain sums."""


_PRODUCTS: dict[str, tuple[tuple[int, int], ...]] = {
    "avg": (),
    **dict.fromkeys(("var", "stddev"), ((1, 1),)),
    "covar": ((1, 2),),
    **dict.fromkeys(("corr", "regr_r2"), ((1, 2), (1, 1), (2, 2))),
    **dict.fromkeys(("regr_slope", "regr_intercept"), ((1, 2), (2, 2))),
}
"""For the last of a statistic's `measures`, the places of their factors."""


@dataclass(frozen=True)
class Term:
    """`coefficient` times a column of `cells_sql`, which holds the stored measure `stored` or NULL."""

    column: str
    stored: str
    coefficient: Fraction = Fraction(1)
    lifts: Mapping[int, int] = field(default_factory=dict)
    """By run, how many bands join the first. `SealedMeasure.bound` allows for it."""


@dataclass(frozen=True)
class Periods:
    """Time keeps a measure's groups apart, so Gaussian noise can be smaller: see `sealed.periods`."""

    count: int
    l2: Fraction
    """Like `SealedMeasure.bound`, in L2."""
    damping: int
    """`l2` holds only if the totals that take cells of every period are divided by this."""


@dataclass(frozen=True)
class SealedMeasure:
    terms: tuple[Term, ...]
    bound: Fraction
    """The L1 sensitivity of the terms' sum over all runs read, before any public fan-out."""
    clipped_people: float
    clipped_mass: float
    """The sum over runs without bands of (people who may lie above the bound) x (the bound)."""
    starved: bool
    """A run without bands chose its bound from too few people, so clipping may have taken any amount."""
    banded: bool = False
    blind: bool = False
    """Every run had too few people to choose a bound, so only its bands tell the scale."""
    sizes: tuple[Term, ...] = ()
    """For a sketch or a histogram with bands: its `size_column`."""
    periods: Periods | None = None


@dataclass(frozen=True)
class RestSource:
    """The runs with noise at rest. Their cells' keys are public, so this SQL is too."""

    cells_sql: str
    """A row per cell: the keys, `RUN`, `CELL`, and for each term whether the cell counts in it."""
    pool_sql: str | None
    """`RUN` and `CELL` of the pooled cells that the query can't place, and `partial`: whether their rows may
    belong to a group that has other cells in that run."""
    runs: Mapping[int, RestRollup]
    pooled_keys: tuple[int, ...]
    """The places of the keys that are a dimension with a pool."""
    hidden_people: float
    """About the most people that a pooled key can have in a run, or 0 for any number."""
    apart: bool
    """Time keeps the groups of these runs apart from those of open rows and exact runs."""
    hide_empty: bool
    uneven: bool
    """A key may follow from the pooled values, so that one group may have all of the pool."""


@dataclass(frozen=True)
class Piece:
    """The `share` of a band's range in which some keys have these `values`."""

    band: int
    share: float
    values: tuple[Value, ...]


@dataclass(frozen=True)
class CutBands:
    """The key at `place` numbers the bands that the keys at `cutting` cut. Those are NULL where it is not."""

    place: int
    cutting: tuple[int, ...]
    pieces: tuple[Piece, ...]
    bands: int
    """How many there are, cut or not."""


@dataclass(frozen=True)
class SealedSource:
    """The runs of one rollup that a query pays to read. Up to `rest`, the SQL is for the exact ones."""

    rollup: str
    cells_sql: str
    """A row per cell and band: `RUN`, `BAND`, `WEIGHT`, the keys, and each term's column."""
    measures: Mapping[str, SealedMeasure]
    grids: Mapping[int, Mapping[str, int]]
    """For each exact run read, the grid exponent of each stored measure."""
    overlap: int
    """The most exact runs that hold one subject. Each gives that subject a key weight of 1."""
    fan_out_sql: tuple[str, ...] = ()
    """Public queries of one number each. Their product bounds how often a cell is repeated."""
    simple: bool = False
    """`cells_sql` is `tree.is_simple`."""
    work: Work | None = None
    guarded_sql: str | None = None
    """Like those of a `Release`, for `cells_sql`."""
    rest: RestSource | None = None
    sketch_key: str = SKETCH_KEY
    cuts: tuple[CutBands, ...] = ()


@dataclass(frozen=True)
class NoisySource:
    """Cells that got their noise at the seal. They are public, so reading them is free."""

    rollup: str
    cells_sql: str
    """A row per cell: the keys, `CELL`, and for each term whether the cell counts in it."""
    terms: Mapping[str, tuple[Term, ...]]
    runs: Mapping[int, NoisyRollup]
    misses_small_groups: bool
    reads_dimensions: bool
    partial_chunks: tuple[date, ...] = ()
    """The chunks read, if a group that is shown may also hold keys which the seal withheld."""


@dataclass(frozen=True)
class Domain:
    """Public keys. Rows with a NULL key are shown only if their noisy totals stand out from the noise."""

    sql: str
    """Distinct key rows. Reads public tables, and releases only if `after_release`."""
    after_release: bool = False
    complete: bool = True
    """False where rows may have undeclared keys: those are pooled into one hidden group, for a note."""
    hide_empty: bool = False
    """Treat every row like those with a NULL key, as `SELECT DISTINCT` needs."""
    covered_sql: str | None = None
    """The keys whose time some batch covers. The others surely have no rows, and so no mean."""


@dataclass(frozen=True)
class WeightedStatistic:
    """Its sum and its count, each as a factor for every measure and side."""

    func: str
    top: tuple[float, ...]
    bottom: tuple[float, ...]
    low: float | None
    high: float | None
    """The declared range of one row's value."""
    whole_cells: bool
    """Each group is made of whole cells of the features."""


@dataclass(frozen=True)
class Reweighted:
    """The release's rows and cells have one more key than it shows: `sides` * cell + side, or NULL."""

    fit: str
    largest: float
    """Of the fit's weights."""
    sides: int
    """1, or 3 where rows are told apart by a value: its lower number, its higher, and NULL."""
    statistics: tuple[WeightedStatistic, ...]
    """One for each of the release's, whose own `measures` don't apply."""
    cells_sql: str
    """Public: the keys at the places `by_cell`, which follow from the features, and each `cell` selected."""
    by_cell: tuple[int, ...]
    noisy_rows: float
    """The most rows of one person in the noisy cells."""


@dataclass(frozen=True)
class TunedRows:
    """The same rows as `Release.rows_sql`, for DuckDB: text keys come from their `CODED` twins."""

    sql: str
    unless: tuple[str, ...]
    """Private queries for rows that it would treat differently. It may run only if they all find none."""


@dataclass(frozen=True)
class Regrouping:
    """How the rest of the query reads a release's groups. By default it only lists them."""

    summed: bool = False
    """It adds up their counts or sums."""
    singly: bool = False
    """It ranks them, or does more than add them up, so an empty group would change the result."""
    picked: bool = False
    """Their noisy values decide which of them it keeps."""
    rest: bool = False
    """It needs to know what was left out, so the rows of withheld keys are pooled."""
    keeps_empty: bool = False
    """An outer join gives SQL the empty groups too."""
    totals: tuple[str, ...] = ()
    """Where it needs them, the statistics that are counts or sums. The last one counts the rows."""
    uncut: "tuple[int, Regrouping] | None" = None
    """Up to so many groups no LIMIT cuts any, and the query reads them in this other way."""

    def of(self, groups: int) -> "Regrouping":
        return self.uncut[1] if self.uncut and groups <= self.uncut[0] else self


@dataclass(frozen=True)
class Doubt:
    """A public query of one boolean, over earlier releases, on whether a release lacks many of its rows."""

    sql: str
    """TRUE makes the release's values NULL, FALSE opens their intervals, and NULL leaves them be."""
    note: str


@dataclass(frozen=True)
class Meaning:
    """What a release estimates, whatever its spelling, and whether its rows are open or sealed."""

    rows: str
    """A digest of its join."""
    conditions: tuple[Expr, ...]
    """Without `time_filter`, if that takes whole chunks."""
    keys: tuple[Expr, ...]
    values: Mapping[str, str]
    """A digest for each total, by its measure's name, and for each quantile, by its statistic's."""
    chunks: Mapping[date, tuple[Value, ...]]
    """The chunks that it takes and a batch covers. Each has its values of the keys at the places `timed`."""
    timed: tuple[int, ...]
    time_filter: Expr | None
    chunked: tuple[str, ...]
    """The tables that lie in `chunks`."""
    others: Mapping[str, tuple[date, date]]
    """The other tables that it reads, each with its first and last chunk."""
    is_open: bool
    lists: Literal["values", "range"] | None = None
    """It only asks what a tool's filter should offer, which public facts can tell."""


@dataclass(frozen=True)
class Presence:
    """The totals follow from the periods in which each person has rows, and are read from sketches."""

    base: "Release"
    """Counts the people of each period. It is never drawn: it only names their sketches and open rows."""
    periods: tuple[date, ...]
    keys_sql: str | None
    """The groups' keys, in order."""
    totals: Mapping[str, tuple[Mapping[int, float], ...]]
    """By measure and group, what a person adds, as a `presence.events.Event`."""
    counted: tuple[int, ...]
    """If the events are in terms of counts: the sets of periods that count as one each."""
    clipped_people: float
    """How many people may lack some of their periods, as a run of several clipped them."""


@dataclass(frozen=True)
class Release:
    """One noisy table. Without keys it has one row; with keys and no domain, they are selected privately."""

    name: str
    keys: tuple[Key, ...]
    domain: Domain | None
    measures: tuple[Measure, ...]
    statistics: tuple[Statistic, ...]
    rows_sql: str | None
    """The open rows: `SUBJECT`, the keys, and a column per measure."""
    sealed: SealedSource | None
    disjoint: bool = False
    """No subject is in both the open and the sealed part, so their bounds combine by max and not by sum."""
    stability: int = 1
    """2 where a neighbour can replace a subject's contribution, and not just add or remove it."""
    noisy: NoisySource | None = None
    tuned: TunedRows | None = None
    weighted: Reweighted | None = None
    work: Work | None = None
    """What one person can add to `rows_sql`."""
    guarded_sql: str | None = None
    """`rows_sql` with NULL in place of any error. It is slow, and runs only if `rows_sql` fails."""
    regrouping: Regrouping = Regrouping()
    doubts: tuple[Doubt, ...] = ()
    meaning: Meaning | None = field(default=None, repr=False, compare=False)
    presence: Presence | None = None
    is_part: bool = False
    """Only an `Estimate` reads it."""
    completes: tuple["Estimate", ...] = ()
    """The estimates whose last part it is, in the order to work them out."""

    @property
    def rest_columns(self) -> list[str]:
        """Those of its `rest_table`, if it has one. Each comes with `_low` and `_high`."""
        rest = [column for name in self.regrouping.totals for column in rest_columns(name)]
        return [*rest, ROWS_LEFT_OUT, FEW_SHOWN, MANY_WITHHELD] if self.regrouping.rest else []

    @cached_property
    def text(self) -> str:
        return repr(self)

    @cached_property
    def moments(self) -> dict[str, Moment]:
        """By measure, with factors before their products. None if one sum would need two centres.

        Only open rows have them: a seal clips each sum as it is.
        """
        found: dict[str, Moment] = {}
        if self.rows_sql is None or self.sealed or self.noisy or self.weighted or self.presence:
            return found
        for each in self.statistics:
            products = _PRODUCTS.get(each.kind.removesuffix("_pop").removesuffix("_samp"))
            if products is None:
                continue
            count, *sums = names = each.measures
            for name, places in zip(sums, [()] * (len(sums) - len(products)) + [*products], strict=True):
                moment = Moment(count, tuple(sorted(names[place] for place in places)))
                if found.setdefault(name, moment) != moment:
                    return {}
        return found

    @property
    def at_rest(self) -> RestSource | None:
        return self.sealed.rest if self.sealed else None

    @property
    def reads_exact_cells(self) -> bool:
        return bool(self.sealed and self.sealed.grids)

    @property
    def is_free(self) -> bool:
        """It reads nothing that lacks its noise."""
        return self.noisy is not None and self.rows_sql is None and self.sealed is None


@dataclass(frozen=True)
class Estimate:
    """A release that is worked out from the noisy totals of earlier ones, its parts, and nothing else."""

    release: Release
    parts: Mapping[str, Mapping[str, str]]
    """By the name of a part, and then by a term's `stored`, the part's measure."""
    sql: str
    """Reads each part's `keys_table`, and has a row for each way in which their groups can meet: the keys,
    `KEPT`, `WEIGHT`, under each part's name its `CELL`, and whether the row counts in each term."""
    terms: Mapping[str, tuple[Term, ...]]
    """By measure."""
    note: str
    sources: Mapping[str, tuple[str, tuple[str, ...]]] = field(default_factory=dict)
    """If it is modelled: by part, the rollup that it reads and the columns."""


@dataclass(frozen=True)
class OutputColumn:
    name: str
    type: SqlType
    noisy: bool
    interval: tuple[int, int] | None = None
    """Where the ends of its interval stand in the rows of `finish_sql`."""


@dataclass(frozen=True)
class ModelUse:
    """A private model whose coefficients a query reads, as the published table `relation`."""

    name: str
    first: date | None = None
    last: date | None = None
    relation: str = "model_terms"


@dataclass(frozen=True)
class Plan:
    releases: tuple[Release, ...]
    """In the order to run them. None at all means that the query is public, exact and free."""
    finish_sql: str
    """Reads releases and public tables only. The output columns come first, then their intervals."""
    columns: tuple[OutputColumn, ...]
    notes: tuple[str, ...] = ()
    explain: bool = False
    """The query began with EXPLAIN, which asks for a dry run."""
    model: ModelUse | None = None
    """With one there are no releases: its fit is all that the query pays for."""
    simple_finish: bool = False
    """`finish_sql` is `tree.is_simple`."""
    tables: tuple[str, ...] = ()
    """Those that the query names, whatever its filters leave of them."""

    @property
    def estimates(self) -> list[Estimate]:
        return [each for release in self.releases for each in release.completes]

    @cached_property
    def text(self) -> str:
        """Stands for the plan as a key, which its mappings keep it from being."""
        return repr(self)


@dataclass(frozen=True)
class NoisyKeys:
    """Some dimensions of a rollup that is stored with noise."""

    domain_sql: str | None
    """The distinct rows of the public dimensions, if there are any."""
    by_chunk: bool
    """Those rows depend on time, and have `CHUNK` too."""
    declared: bool
    """They rest on declared `values`, which rows may depart from."""
    private: tuple[str, ...]
    band: str | None = None
    """The `bands.band_kind` of a single dimension. What is `private` is then only where its values lie."""
    whole: bool = False
    """That band is of whole numbers."""


@dataclass(frozen=True)
class RollupPlan:
    """What a seal keeps for one rollup."""

    name: str
    table: str
    """The finest table of the join: the rollup is sealed when this table's chunks are."""
    joined: tuple[str, ...]
    """The other tables that it reads, public ones too."""
    dimensions: tuple[Key, ...]
    measures: tuple[Measure, ...]
    """The first is always COUNT(*). Never of the kind `people`."""
    rows_sql: str
    """The rows that `sql_of` reads. Rollups that are planned together share it where they can."""
    subject_spans_chunks: bool
    """False if each subject lies in one chunk, so that one bound serves for both run and chunk."""
    noisy: NoisyKeys | None = None
    layout: Layout = field(default_factory=dict, compare=False)
    axes: tuple[NoisyKeys, ...] | None = None
    """With `noise: rest`, each dimension by itself."""
    filtered: bool = False
    row_a_chunk: bool = False
    """It totals each person's rows first, so that they have at most one row in a chunk."""
    sketch_key: str = SKETCH_KEY
    expressions: Mapping[str, str] = field(default_factory=dict, compare=False)

    def sql_of(self, name: str) -> str:
        """A row's `SUBJECT`, `CHUNK`, dimension or measure: one of `expressions`, or else a column."""
        return self.expressions.get(name) or quote_name(name)

    @property
    def bitmap_shape(self) -> Shape:
        return STORED if self.axes is None else FINE
