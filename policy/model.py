"""The policy, once parsed and checked. Plain dataclasses, as pydantic would double each command's start."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from datetime import date, datetime
from decimal import Decimal
from typing import Any, Literal

from policy.calendar import Grain, wall_time
from policy.types import SqlType, Value


@dataclass(frozen=True, kw_only=True)
class Budget:
    epsilon: Decimal
    delta: Decimal = Decimal(0)
    accounting: Literal["basic", "zcdp"] = "basic"
    renew: Grain | None = None
    share: bool = False
    """Whether analysts use each other's measurements."""


@dataclass(frozen=True, kw_only=True)
class QueryDefaults:
    epsilon: Decimal = Decimal(1)
    delta: Decimal = Decimal("1e-6")
    max_epsilon: Decimal | None = None


@dataclass(frozen=True, kw_only=True)
class Limits:
    seconds: float = 120
    """Of SQL, for one query."""
    memory: int | None = None
    """Bytes for the queries of one process together. None is 80% of the machine's."""
    scan_memory: int = 2 * 10**9
    """Bytes that one aggregation may take out of the engine, to be clipped."""
    fan_out: int = 10_000
    """How often public tables and UNION ALL may repeat one private row."""
    person_rows: int = 100
    """The rows of one person in a table, up to which the delay hides their time."""
    person_seconds: float = 0.25
    """The most time that such a person may add to a query."""
    queries_per_minute: int = 30_000
    failures_per_day: int = 3
    """After so many failures that were charged, in 24 hours, an analyst's paid requests wait."""
    open_requests: int = 128
    running_queries: int = 4
    pad_seconds: float = 0
    """The time after a charge is rounded up to a multiple of this."""


@dataclass(frozen=True, kw_only=True)
class SealCost:
    epsilon: Decimal = Decimal(1)
    delta: Decimal = Decimal("1e-7")
    rest_rho: Decimal = Decimal("2.5")
    lifetime_epsilon: Decimal | None = None

    @property
    def cap_epsilon(self) -> Decimal:
        """The most that all seals together spend on bounds, keys and bins."""
        return self.lifetime_epsilon or 5 * self.epsilon

    @property
    def cap_delta(self) -> Decimal:
        return self.delta * max(self.cap_epsilon / self.epsilon, Decimal(1))


@dataclass(frozen=True, kw_only=True)
class Column:
    type: SqlType
    values: tuple[Value, ...] | None = None
    min: float | None = None
    max: float | None = None
    format: str | None = None


@dataclass(frozen=True, kw_only=True)
class Time:
    column: str
    chunk: Grain
    first: date = field(metadata={"key": "from"})
    last: date | None = field(default=None, metadata={"key": "to"})
    hide_empty: bool = False
    """Keys made of time are selected privately, so that a wide range adds no empty groups to answers."""
    zone: str = "UTC"


@dataclass(frozen=True, kw_only=True)
class Reference:
    via: str
    references: str
    repeats: bool | None = None
    """Whether one person's parent rows may share a key. `rewriter/references.py` has the default."""

    @property
    def parent(self) -> str:
        return self.references.partition(".")[0]

    @property
    def key(self) -> str:
        return self.references.partition(".")[2]


@dataclass(frozen=True, kw_only=True)
class Table:
    public: bool = False
    unit: str | Reference | None = None
    """None in a private table makes each row a person."""
    missing_unit: Literal["refuse", "skip", "own_person"] = "refuse"
    unit_case: Literal["keep", "fold"] = "keep"
    source: str | None = None
    time: Time | None = None
    chunks: int = 1
    keep_days: int | None = field(default=0, metadata={"key": "keep_rows"})
    """None keeps rows forever."""
    columns: Mapping[str, Column] = field(default_factory=dict)
    ignore: tuple[str, ...] = ()
    null_values: tuple[str, ...] = ()
    snapshot: bool = False
    """Each batch takes the place of all that the table holds."""


@dataclass(frozen=True, kw_only=True)
class Rollup:
    sql: str
    noise: Literal["rest", "query", "seal"] = "rest"
    sketches: bool = True
    """With `noise: rest`, whether it may keep sketches beyond the table's one of all people."""
    publish: Decimal | None = None
    """The epsilon at which each ingest or seal publishes what it sealed."""
    priority: Decimal = Decimal(1)
    min_people: int | None = None
    bounds: Mapping[str, float] = field(default_factory=dict)
    bounds_from: str | None = None
    """An earlier rollup of the same table. The measures that both have take its bounds."""


Family = Literal["gaussian", "binomial", "multinomial", "poisson", "gamma"]


@dataclass(frozen=True, kw_only=True)
class Variable:
    """A model's feature or target. What is left out follows from the columns that `sql` reads."""

    sql: str
    name: str | None = None
    min: float | None = None
    max: float | None = None
    fill: float | None = None
    """What a NULL number counts as."""
    values: tuple[str, ...] | None = None

    @property
    def label(self) -> str:
        return self.name or self.sql


@dataclass(frozen=True, kw_only=True)
class Model:
    table: str
    target: Variable
    features: tuple[Variable, ...]
    family: Family = "gaussian"
    offset: Variable | None = None
    """For `poisson`: the logarithm of a row's exposure."""
    where: str | None = None
    noise: Literal["query", "seal"] = "query"
    rows_per_person: int = 1
    """In private fits, one person's rows in a chunk together weigh at most this much."""
    chunks_per_person: int | None = None
    """In private fits, one person's chunks in a run together weigh at most as much as this many."""
    floor: float | None = None
    """What a smaller target counts as under a log link."""
    anchor: Literal["renewable", "independent"] = "renewable"


PEOPLE = "people"
MAX_GAMMA = 100


@dataclass(frozen=True, kw_only=True)
class Weights:
    """For opt-in data. `population` is a public table with a column for each feature, and `PEOPLE`."""

    table: str
    features: tuple[Variable, ...]
    population: str
    interactions: tuple[tuple[str, ...], ...] = ()
    cap: float = 10
    """No weight exceeds this many times the mean."""
    gamma: float = 1.5
    """How far hidden traits are assumed to move the odds of opting in, unless a query says otherwise."""


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """A round of the rollup of the same name, opened when each period ends."""

    every: Grain
    epsilon: Decimal | None = None
    seconds: int | None = field(default=None, metadata={"key": "duration"})
    min_batch: int = 1000
    max_reports: int = 1_000_000
    bins: int = 100


@dataclass(frozen=True, kw_only=True)
class SharedSketch:
    """Each seal of the table keeps one, flipped at `epsilon`. That comes on top of the seal's own."""

    table: str
    column: str
    """Or an expression over one row."""
    epsilon: Decimal
    buckets: int
    precision: int = 24
    where: str | None = None
    key: str | None = None
    """The file of the key that the partner has too. A relative path starts at HOME."""
    hash: Literal["xxh64"] | None = None
    type: Literal["id", "integer", "text"] = "id"
    cap: int = 1
    """The values that are kept of one person."""


@dataclass(frozen=True, kw_only=True)
class Policy:
    dataset: str = "dataset"
    budget: Budget
    query: QueryDefaults = QueryDefaults()
    limits: Limits = Limits()
    seal: SealCost = SealCost()
    protect: Literal["person", "person_per_chunk"] = "person"
    tables: Mapping[str, Table]
    rollups: Mapping[str, Rollup] = field(default_factory=dict)
    models: Mapping[str, Model] = field(default_factory=dict)
    weights: Mapping[str, Weights] = field(default_factory=dict)
    rounds: Mapping[str, Schedule] = field(default_factory=dict)
    sketches: Mapping[str, SharedSketch] = field(default_factory=dict)

    def lineage(self, table: str) -> list[str]:
        """The table, its parent, and so on up to the one that names the person."""
        unit = self.tables[table].unit
        return [table, *self.lineage(unit.parent)] if isinstance(unit, Reference) else [table]

    def id_column(self, table: str) -> str | None:
        """The column that holds the person's id. A child has one if it refers to its parent's."""
        unit = self.tables[table].unit
        if isinstance(unit, Reference):
            return unit.via if unit.key == self.id_column(unit.parent) else None
        return unit

    def time_of(self, table: str) -> Time | None:
        """The time that cuts this table into chunks; a child takes its parent's."""
        return self.tables[self.lineage(table)[-1]].time

    @property
    def zones(self) -> list[str]:
        """Never empty. The first is that of the tables without time."""
        return list(dict.fromkeys(table.time.zone for table in self.tables.values() if table.time)) or ["UTC"]

    def zone_of(self, table: str) -> str:
        return time.zone if (time := self.time_of(table)) else self.zones[0]

    def day_at(self, moment: datetime, table: str | None = None) -> date:
        """The date in the table's zone. Without a table, the latest that any zone has reached."""
        return max(
            wall_time(moment, zone).date() for zone in ([self.zone_of(table)] if table else self.zones)
        )

    @property
    def folds_ids(self) -> bool:
        """All tables name the same people, so one `unit_case: fold` holds for them all."""
        return any(table.unit_case == "fold" for table in self.tables.values())

    def has_rows_as_people(self, table: str) -> bool:
        spec = self.tables[table]
        return not spec.public and (spec.unit is None or spec.missing_unit == "own_person")


def entries_of(section: Any) -> dict[str, Any]:
    """Under the keys that a policy's text uses."""
    return {each.metadata.get("key", each.name): getattr(section, each.name) for each in fields(section)}
