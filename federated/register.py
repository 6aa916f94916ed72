"""The leader's durable list of rounds. A search has a round for each stage, which share one `series`."""

from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from typing import Any, Literal

from federated.design import Recipe
from federated.storage import Database
from hushql.device import field
from hushql.device.config import RoundConfig
from hushql.device.sharing import Layout
from mechanisms.arrays import Ints
from policy.errors import BadInput

State = Literal["asking", "opening", "open", "released", "done", "failed"]
"""asking and opening: the partner has yet to agree, to a scheduled round or to a search's later stage.
released: the totals are stored, but not yet the chunk."""

TABLES = (
    """CREATE TABLE rounds (id TEXT PRIMARY KEY, series TEXT NOT NULL, state TEXT NOT NULL,
        config TEXT NOT NULL, recipe TEXT NOT NULL, check_key BLOB, opened BLOB, reports INTEGER DEFAULT 0,
        accepted INTEGER DEFAULT 0, rejected INTEGER DEFAULT 0, note TEXT DEFAULT '',
        settled INTEGER DEFAULT 0)""",
    "CREATE INDEX unsettled_rounds ON rounds (settled, state)",
)


@lru_cache(maxsize=64)
def layout_of(config_text: str) -> Layout:
    return Layout(RoundConfig.model_validate_json(config_text))


@dataclass(frozen=True)
class Round:
    id: str
    series: str
    state: State
    config_text: str
    recipe_text: str
    check_key: bytes
    opened: bytes
    reports: int
    accepted: int
    rejected: int
    note: str
    settled: int
    """It has ended, and the partner knows."""

    @property
    def layout(self) -> Layout:
        return layout_of(self.config_text)

    @property
    def config(self) -> RoundConfig:
        return self.layout.config

    @property
    def totals(self) -> Ints:
        """A search keeps those of each stage until its last one opens."""
        return field.to_signed(field.from_bytes(self.opened))

    @property
    def recipe(self) -> Recipe:
        return Recipe.model_validate_json(self.recipe_text)


class Register:
    def __init__(self, database: Database) -> None:
        self.database = database

    def where(self, condition: str, *parameters: object) -> list[Round]:
        found = self.database.rows(f"SELECT * FROM rounds WHERE {condition} ORDER BY rowid", *parameters)
        return [Round(*row) for row in found]

    def latest(self) -> list[Round]:
        """Each round, and of each search its latest stage."""
        return self.where("rowid IN (SELECT max(rowid) FROM rounds GROUP BY series)")

    def of_chunk(self, rollup: str, day: date | None) -> list[Round]:
        """Of a search, only its latest stage."""
        same = "json_extract(recipe, '$.name') = ? AND json_extract(recipe, '$.day') IS ?"
        latest = f"rowid IN (SELECT max(rowid) FROM rounds WHERE {same} GROUP BY series)"
        return self.where(latest, rollup, day and day.isoformat())

    def find(self, name: str) -> Round:
        """The round whose id starts with `name`, or the latest round of the rollup of that name."""
        rounds = self.latest()
        found = [each for each in rounds if each.recipe.name == name][-1:] or [
            each for each in rounds if len(name) >= 4 and each.series.startswith(name)
        ]
        if len(found) != 1:
            raise BadInput(
                f"{name!r} names {len(found) or 'no'} rounds.", "`hushql round list HOME` shows their ids."
            )
        return found[0]

    def add(self, config: RoundConfig, recipe: Recipe, check_key: bytes, state: State) -> None:
        series = config.search.id if config.search else config.id
        self.database.rows(
            "INSERT INTO rounds (id, series, state, config, recipe, check_key) VALUES (?, ?, ?, ?, ?, ?)",
            *(config.id, series, state, config.text, recipe.model_dump_json(), check_key),
        )

    def forget_totals(self, series: str) -> None:
        self.database.rows("UPDATE rounds SET opened = NULL WHERE series = ?", series)

    def update(self, round_id: str, **columns: Any) -> None:
        assignments = ", ".join(f"{name} = ?" for name in columns)
        self.database.rows(f"UPDATE rounds SET {assignments} WHERE id = ?", *columns.values(), round_id)
