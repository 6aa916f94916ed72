"""The made-up data that attacks share: a table of events, its children, and two public tables."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any, NamedTuple

import pyarrow as pa

from chunks.sealing.command import seal
from gateway.audit.lab import DELTA, Json, Lab, Specimen, Store
from policy.calendar import chunks_between

FIRST_DAY = date(2020, 1, 1)
PARTS = 4
"""The declared values of `part`, and how often the public table `copies` repeats a slot."""


class Event(NamedTuple):
    """A row, without its person."""

    slot: int = 0
    part: int = 0
    day: date = FIRST_DAY
    amount: float = 1.0
    grade: int = 0
    tag: str = "1"
    children: int = 0
    batch: int = 0


Person = Sequence[Event]

_COLUMNS = {
    "slot": "integer",
    "part": {"type": "integer", "values": list(range(PARTS))},
    "day": "date",
    "amount": "double",
    "grade": {"type": "integer", "values": [0, 1], "min": 0, "max": 1},
    "tag": "text",
}


@dataclass(frozen=True)
class Scene:
    """The policy. `rollup` and `model` are what a seal keeps."""

    rollup: str | None = None
    bounds: Mapping[str, float] = field(default_factory=dict)
    """Without these a seal chooses its own, and its cost joins the claim."""
    model: Json | None = None
    more_rollups: Sequence[str] = ()
    """With the same bounds."""
    chunk: str = "month"
    last_day: date = date(2020, 1, 31)
    hide_empty: bool = False
    open_from: date | None = None
    """Leaves the later time of a sealed store open."""
    monthly: bool = False
    """Seals each month before `open_from` in a run of its own."""
    batches: int = 1
    seal_epsilon: float = 1
    rest_rho: float = 10**10
    """Next to no noise at rest. Analysts' guarantee must hold without it, and two datasets draw it apart,
    once, which a game of many queries would take for the target."""
    sketches: bool = True
    private_keys: bool = False
    declares_slots: bool = False
    """They are then public keys without a join."""
    keep_hot: bool = True
    """Rows stay in memory as in a server, and are not read in the order of their chunks."""
    population: Sequence[int] = ()
    """Of each `part`, for the weights `everyone`."""
    limits: Json = field(default_factory=dict)

    def build(
        self, lab: Lab, store: Store, people: Iterable[Person], slots: int, keys_of: Specimen | None = None
    ) -> Specimen:
        """A person's id is their place in `people`, so an absent one is given as no rows."""
        # An event's id follows from its person alone, so nobody's rows change when another is absent.
        rows = [
            (person << 20 | place, person, event)
            for person, events in enumerate(people)
            for place, event in enumerate(events)
        ]
        has_children = any(event.children for _, _, event in rows)
        specimen = lab.specimen(self._policy(store, has_children, slots), keys_of, self.keep_hot)
        public = {
            "slots": pa.table({"slot": range(slots)}),
            "copies": pa.table({"of_slot": [slot for slot in range(slots) for _ in range(PARTS)]}),
        }
        if self.population:
            public["census"] = pa.table({"part": range(PARTS), "people": self.population})
        for batch in range(self.batches):
            own = [row for row in rows if row[2].batch == batch]
            tables = _private_tables(own, has_children) | (public if batch == 0 else {})
            specimen.ingest(tables, FIRST_DAY, self.last_day)
        if store != "open" and self.open_from:
            for end in chunks_between(month(1) if self.monthly else self.open_from, self.open_from, "month"):
                seal(specimen.dataset.home, before=end)
        return specimen

    def _policy(self, store: Store, has_children: bool, slots: int) -> Json:
        kept = {"keep_rows": "forever" if store == "open" or self.open_from else "0d"}
        time = {"column": "day", "chunk": self.chunk, "from": FIRST_DAY, "to": self.last_day}
        declared = {"slot": {"type": "integer", "values": list(range(slots))}} if self.declares_slots else {}
        columns = _COLUMNS | declared
        events = {"unit": "person", "time": time | {"hide_empty": self.hide_empty}, "columns": columns}
        tables: Json = {"events": events | kept, "slots": {"public": True}, "copies": {"public": True}}
        if has_children:
            tables["children"] = {"unit": {"via": "event", "references": "events.event"}, **kept}
        cost = {"epsilon": self.seal_epsilon, "delta": DELTA * self.private_keys, "rest_rho": self.rest_rho}
        policy: Json = {"seal": cost}
        noise = {"exact": {"noise": "query"}, "noisy": {"noise": "seal"}}.get(store, {})
        if self.rollup and store != "open":
            # All but a noisy rollup keep a count, whose bound would otherwise be chosen, at a cost.
            bounds = {"COUNT(*)": 1, **self.bounds} if self.bounds and store != "noisy" else dict(self.bounds)
            rollup = {"sql": self.rollup, "bounds": bounds} | ({} if self.sketches else {"sketches": False})
            more = {f"kept{n}": rollup | noise | {"sql": sql} for n, sql in enumerate(self.more_rollups)}
            policy["rollups"] = {"kept": rollup | noise, **more}
        if self.model:
            policy["models"] = {"learned": self.model | noise}
        if self.population:
            tables["census"] = {"public": True}
            policy["weights"] = {
                "everyone": {"table": "events", "features": ["part"], "population": "census"}
            }
        return policy | {"limits": self.limits, "tables": tables}


def _private_tables(rows: Sequence[tuple[int, int, Event]], has_children: bool) -> dict[str, pa.Table]:
    numbers, people, events = zip(*rows, strict=True)
    fields: dict[str, Any] = dict(zip(Event._fields, zip(*events, strict=True), strict=True))
    columns = {"event": numbers, "person": people} | {name: fields[name] for name in _COLUMNS}
    tables = {"events": pa.table({name: list(values) for name, values in columns.items()})}
    if has_children:
        parents = [number for number, _, event in rows for _ in range(event.children)]
        tables["children"] = pa.table({"event": parents})
    return tables


def month(number: int) -> date:
    """The first day of a month, counted from 0."""
    return FIRST_DAY.replace(month=1 + number)


def day(number: int) -> date:
    return FIRST_DAY + timedelta(days=number)
