"""All that planning may know. Every field is public or was released privately, so refusals reveal nothing."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Literal, NamedTuple

from policy.calendar import TIMELESS
from policy.model import Policy
from policy.types import SqlType

SKETCH_KEY = "sketch"


@dataclass(frozen=True)
class TableFacts:
    columns: Mapping[str, SqlType]
    """Spelled as in the policy where it lists them, else as in the first file."""
    covered: frozenset[date] = frozenset()
    """The chunks of every batch's public period. Empty until the first batch."""
    watermark: date = date.min
    """Chunks that start before it are sealed: `date.min` for none, `date.max` for all."""
    lost: frozenset[date] = frozenset()
    """The chunks of which the owner discarded a damaged file."""
    first_types: Mapping[str, SqlType] = field(default_factory=dict)
    """The types that widened columns had at first."""

    def loss_note(self, table: str, chunks: frozenset[date]) -> list[str]:
        """What an answer over these chunks must say."""
        if not (lost := sorted(self.lost & chunks)):
            return []
        span = f"the chunk of {lost[0]}" if len(lost) == 1 else f"{len(lost)} chunks, {lost[0]} to {lost[-1]}"
        when = "" if lost == [TIMELESS] else f" for {span}"
        return [f"Data of {table} is missing{when}: it was damaged, and the owner discarded it."]


@dataclass(frozen=True)
class SealedBound:
    """The most that one person adds to a stored measure, as an L1 norm over its cells."""

    run: float
    chunk: float
    grid: int = 0
    """Stored integers count units of 2 ** grid."""
    clipped_people: float = 0
    """Without bands: how many people may lie above the bound. It is told from released values."""
    starved: bool = False
    """The selection privately found too few people to be trusted."""
    banded: bool = False
    """What lies above the bound is kept in bands (`mechanisms.bands`), so nothing was lost."""


@dataclass(frozen=True)
class NoisyMeasure:
    """How a stored measure was clipped and noised."""

    variance: float
    """The noise's variance in one cell, or one bin of a histogram. For a sketch, that of a small count."""
    epsilon: float = 0
    bound: float = 0
    clipped_people: float = 0
    starved: bool = False
    hidden_people: float = 0
    """About how many people a key may have and still fall short of the threshold."""
    edges: tuple[float, ...] = ()
    """The edges of a histogram's bins."""
    flip_epsilon: float = 0
    """The epsilon at which each bit of a sketch was flipped."""
    mean_count: float = 0
    """The mean distinct count of a sketch's cells, estimated from their flipped bits."""
    shared_people: float = 0
    """In bounds: how much of the total was shared among the cells by size, as their noise hid its place."""

    @property
    def cell_variance(self) -> float:
        """The variance of one cell's answer. A quantile's rank has about a quarter of that of all bins."""
        return self.variance * max(len(self.edges) / 4, 1)


FULL_DETAIL = 2
"""A noisy cell with all its dimensions. At 1 it pools the withheld private keys, and at 0 undeclared keys."""


@dataclass(frozen=True)
class NoisyRollup:
    """A run's cells of one rollup, released at the seal."""

    measures: Mapping[str, NoisyMeasure]
    """A measure that is absent was not kept."""
    cells: int
    sizes: Mapping[str, int]
    """How many values each dimension takes."""
    private: tuple[str, ...]
    """The dimensions whose values had to pass a threshold."""
    epsilon: float
    delta: float
    mechanism: str

    def detail_for(self, dimensions: Collection[str]) -> int:
        """The least detail of the cells that have these dimensions."""
        return FULL_DETAIL if any(name in self.private for name in dimensions) else int(bool(dimensions))


@dataclass(frozen=True)
class RestMeasure:
    """How a measure is stored with its noise at rest. A *level* merges cells, and level 0 is the cells."""

    variances: Mapping[int, float]
    """By level, that of the noise in one total."""
    grid: int
    """Stored integers count units of 2 ** grid."""
    edges: tuple[float, ...] = ()
    """The edges of a histogram's bins."""
    ones_of: int = 0
    """A distinct count is stored at each level as the ones of a bitmap with 2 ** ones_of buckets.
    It is 0 where each person is in one cell, so that the cells add up."""
    flips: Mapping[int, float] = field(default_factory=dict)
    """The levels that have sketches, each with the chance that a bit was flipped."""
    united: int | None = None
    """If the rollup's unions hold its people: the level that has one total for each chunk."""
    left_years: frozenset[int] = frozenset()
    """The years whose unions were given up, and so hold its people no more."""


@dataclass(frozen=True)
class RestRollup:
    """A run's cells of one rollup, stored with light noise. Analysts still pay for noise of their own."""

    measures: Mapping[str, RestMeasure]
    cells: int
    pooled: Mapping[str, float]
    """The dimensions, and the chunk, that have a cell for all values which are not listed. For each, about
    how many people such a value can have: 0 stands for any number."""
    rho: float
    flip_epsilon: float = 0
    """What the sketches cost a person in one chunk, without the unions."""
    edges: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    """For each BAND dimension, where its bands after the first begin. Dates are day numbers."""


@dataclass(frozen=True)
class StoredColumn:
    """What a column of sealed cells holds, whatever it is called."""

    kind: Literal["dimension", "count", "sum", "distinct", "histogram"]
    sql: str
    """The expression, over columns written as "table.column". For a count, which rows it counts."""
    type: str = ""
    """The expression's. Counts and sums have none: they are stored alike for every type."""
    bits: int = 0
    """For a histogram: each octave has 2 ** bits bins."""


Layout = Mapping[str, StoredColumn]
"""A rollup's dimensions and measures, by name."""


@dataclass(frozen=True)
class Run:
    """What one seal kept of one table's rollups."""

    id: int
    table: str
    chunks: frozenset[date]
    bounds: Mapping[str, Mapping[str, SealedBound]]
    """By rollup, then by measure name, for the rollups that queries pay to read: exact, or in `rest`."""
    noisy: Mapping[str, NoisyRollup] = field(default_factory=dict)
    """The rollups that were kept with their noise. None is also in `bounds`."""
    tag: str = ""
    """Names the origin of cells that were noised elsewhere, so that they are committed only once."""
    ranges: Mapping[str, Mapping[str, tuple[float | None, float | None]]] | None = None
    """By table and column, the declared ranges that its values were held to. None if they were not."""
    layouts: Mapping[str, Layout] = field(default_factory=dict)
    """By rollup, what the names above and in the run's file mean. Only a run without a file has none."""
    rest: Mapping[str, RestRollup] = field(default_factory=dict)
    sketch_keys: Mapping[str, str] = field(default_factory=dict)
    """By rollup, the name of the key that hashed its values, unless that is SKETCH_KEY."""

    @property
    def exact(self) -> list[str]:
        """The rollups whose cells have no noise."""
        return [rollup for rollup in self.bounds if rollup not in self.rest]

    def keeps(self, rollup: str) -> bool:
        return rollup in self.bounds or rollup in self.noisy


class PublishedRun(NamedTuple):
    """One run's cells of one rollup, which `hushql publish` has made free to read."""

    rollup: str
    run: int
    rho: float


@dataclass(frozen=True, eq=False)
class Facts:
    """Compared by identity, so that plans are cached for as long as one snapshot is in use."""

    policy: Policy
    tables: Mapping[str, TableFacts]
    runs: tuple[Run, ...]
    today: date
    """Where a time range without an end ends. No row lies after it, whatever the clock shows."""
    version: int = 0
    """Grows with each ingest, seal, erasure and policy change."""
    current_dates: Mapping[str, date] = field(default_factory=dict)
    """CURRENT_DATE by zone, if not `today`. It follows even a doubted clock, as a query changes nothing."""

    def sketch_key(self, rollup: str) -> str:
        """Sketches unite only under one key, so a rollup keeps that of its first run."""
        own = f"{SKETCH_KEY}/{rollup}" if self.policy.rollups[rollup].noise == "rest" else SKETCH_KEY
        return next((run.sketch_keys.get(rollup, SKETCH_KEY) for run in self.runs if run.keeps(rollup)), own)
