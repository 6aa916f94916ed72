"""What each column is good for, and the comment that helps the owner to confirm it."""

import json
import math
from dataclasses import dataclass
from datetime import date
from typing import Any

from chunks.drafting.column_types import Guess, guess_type
from chunks.drafting.identifiers import holds_contacts, is_key_name, is_personal_name
from chunks.drafting.tables import Export
from chunks.store.duck import Connection, one_row
from policy.types import BOOLEAN, INTEGER, TEXT, SqlType, quote_name

PEOPLE_PER_CELL = 5
_CODES = 20
"""Whole numbers with no more values are more likely codes than amounts."""
_MOST_NUMBERS, _MOST_TEXTS = 200, 1000
_LISTED_VALUES, _PEOPLE_PER_LISTED_VALUE = 25, 10
_CELLS = "column_cells"


@dataclass
class Profile:
    name: str
    type: SqlType
    distinct: int = 0
    left_out: str = ""
    """Why it is ignored, if it is."""
    is_dimension: bool = False
    is_amount: bool = False
    low: Any = None
    high: Any = None
    seen: str = ""
    doubt: str = ""

    @property
    def is_code(self) -> bool:
        return self.is_dimension and self.type == INTEGER and self.distinct <= _CODES


def profile_column(db: Connection, export: Export, name: str) -> Profile:
    native = export.native.get(name)
    if name == export.id_column or name in export.keys:
        return Profile(name, INTEGER if native == INTEGER else TEXT)
    column = quote_name(name)
    db.execute(
        f"CREATE OR REPLACE TABLE {_CELLS} AS SELECT CAST(value AS VARCHAR) AS c0 "
        f"FROM (SELECT DISTINCT {column} AS value FROM {export.relation}) WHERE value IS NOT NULL"
    )
    (distinct,) = one_row(db, f"SELECT count(*) FROM {_CELLS}")
    is_time = name == export.time
    if not is_time and (is_personal_name(name, distinct) or holds_contacts(db, _CELLS)):
        return Profile(name, TEXT, left_out="may identify people")
    if native and (native.is_time or not is_time):
        guess = Guess(native, f"SELECT {column} AS value FROM {export.relation}")
    else:
        guess = guess_type(db, _CELLS, name, is_time=is_time)
    low, high = one_row(db, f"SELECT min(value), max(value) FROM ({guess.values_sql})")
    profile = Profile(name, guess.type, distinct, low=low, high=high, doubt=guess.doubt)
    _choose_role(profile, export)
    if not profile.left_out and not is_key_name(name):
        profile.seen = _seen(db, export, profile)
    return profile


def _choose_role(profile: Profile, export: Export) -> None:
    kind, distinct = profile.type, profile.distinct
    if not distinct or kind.is_time:
        return
    shared = distinct <= max(export.people // PEOPLE_PER_CELL, min(2, export.rows - 1))
    if kind == TEXT or is_key_name(profile.name) or _is_serial(profile, export):
        profile.is_dimension = shared and distinct <= _MOST_TEXTS
        if not profile.is_dimension:
            profile.left_out = "has too many values to group by" if shared else "may identify people"
        return
    profile.is_dimension = kind == BOOLEAN or (kind == INTEGER and shared and distinct <= _MOST_NUMBERS)
    profile.is_amount = kind.is_number


def _is_serial(profile: Profile, export: Export) -> bool:
    """Whole numbers that hardly repeat, and are either consecutive or long and of one length."""
    if profile.type != INTEGER or profile.distinct < max(0.9 * export.people, _CODES + 1):
        return False
    consecutive = profile.high - profile.low < 1.05 * profile.distinct and profile.distinct > _MOST_NUMBERS
    return bool(consecutive or len(str(profile.low)) == len(str(profile.high)) >= 8)


def _seen(db: Connection, export: Export, profile: Profile) -> str:
    """Describes a column by its common values or a rounded range, so that no one's own value shows."""
    if profile.low is None:
        return "empty so far"
    if isinstance(profile.low, date):
        return f"seen: the years {profile.low.year} to {profile.high.year}"
    if profile.is_dimension and profile.distinct <= _LISTED_VALUES and profile.type != BOOLEAN:
        people = f"count(DISTINCT {quote_name(str(export.id_column))})"
        common = db.execute(
            f"SELECT CAST({quote_name(profile.name)} AS VARCHAR) AS value FROM {export.relation} "
            f"WHERE value IS NOT NULL GROUP BY 1 HAVING {people} >= {_PEOPLE_PER_LISTED_VALUE} "
            "ORDER BY TRY_CAST(value AS DOUBLE), value"
        ).fetchall()
        shown = [
            text if profile.type == INTEGER else json.dumps(text, ensure_ascii=False) for (text,) in common
        ]
        rare = " and rarer ones" if len(shown) < profile.distinct else ""
        return f"seen: values: [{', '.join(shown)}]{rare}" if shown else ""
    if profile.type.is_number:
        low, high = -_round_up(-float(profile.low)), _round_up(float(profile.high))
        return f"seen: min: {low:.15g}, max: {high:.15g}"
    return ""


def _round_up(value: float) -> float:
    """Rounds a positive value up to a power of ten, and any other to 0."""
    return 10.0 ** min(math.ceil(math.log10(value)), 308) if value > 0 else 0
