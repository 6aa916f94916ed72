"""What each column is good for, and the comment that helps the owner to confirm it.

Analysts see the outcome. So it rests on values that several people share and on quantiles, never on an
extreme or on a count of all values, which one row would change.
"""

import json
import math
import re
from dataclasses import dataclass
from datetime import date
from typing import Any, Literal

from chunks.drafting import identifiers as names
from chunks.drafting.column_types import Guess, guess_types, typed_sql
from chunks.drafting.tables import Export
from chunks.reading import Progress
from chunks.reading.loading import many_columns
from chunks.store.duck import Connection, one_row
from policy.types import BOOLEAN, DOUBLE, INTEGER, TEXT, SqlType, quote_name

PEOPLE_PER_CELL = 5
_FEW_NUMBERS, _FEW_COUNTS, _MOST_IDS, _MOST_TEXTS = 20, 5, 200, 1000
"""The most values for a column to be a dimension as it stands."""
_LISTED_VALUES, _PEOPLE_PER_LISTED_VALUE = 25, 10
_PROFILED_ROWS = 300_000
_TYPED, _VOTES = "typed_rows", "column_votes"
_FLAGS = (("0", "1"), ("1", "2"), ("N", "Y"), ("No", "Yes"), ("no", "yes"), ("F", "M"), ("Female", "Male"))
_IDENTIFIES = "may identify people"

Grouping = Literal["values", "bands", "births", "decades"]


@dataclass
class Profile:
    name: str
    type: SqlType
    format: str | None = None
    doubt: str = ""
    null_values: tuple[str, ...] = ()
    left_out: str = ""
    """Why it is ignored, if it is."""
    grouping: Grouping | None = None
    is_summed: bool = False
    is_year: bool = False
    flag: tuple[str | int, ...] = ()
    """If it is a usual kind of flag, its values. They are declared, which spares the seal a choice."""
    values: int = 0
    """Those that several people share."""
    shared: float = 0
    """The share of the people's values, other than 0, that are among those."""
    filled: float = 0
    """The share of them that are not 0."""
    low: Any = None
    high: Any = None
    """These two leave out a few people at each end."""
    seen: str = ""


def profile_columns(db: Connection, export: Export, today: date, progress: Progress | None) -> list[Profile]:
    person, ids = str(export.id_column), {export.id_column, *export.keys}
    others = [name for name in export.header if name not in ids]
    guesses = guess_types(
        db,
        export.relation,
        others,
        person=person,
        time=export.time,
        native=export.native,
        today=today,
        separator=export.separator,
    )
    # Whole people, so that a large table takes no longer than one that tells as much.
    chosen = f"hash({quote_name(person)}) % {max(export.rows // _PROFILED_ROWS, 1)} = 0"
    sample = f"(FROM {export.relation} WHERE {chosen})"
    with many_columns(db):
        db.execute(f"CREATE OR REPLACE TABLE {_TYPED} AS {typed_sql(sample, guesses, keep=[person])}")
    profiles = []
    for place, name in enumerate(export.header):
        if progress:
            progress(f"Looking at the columns of {export.name} {place / len(export.header):.0%}")
        if name in ids:
            profiles.append(Profile(name, INTEGER if export.native.get(name) == INTEGER else TEXT))
        else:
            profiles.append(_profile(db, export, name, guesses[name]))
    _leave_out_repeats(profiles)
    return profiles


def _profile(db: Connection, export: Export, name: str, guess: Guess) -> Profile:
    column, person = quote_name(name), quote_name(str(export.id_column))
    db.execute(
        f"CREATE OR REPLACE TABLE {_VOTES} AS "
        f"SELECT {column} AS value, count(DISTINCT {person}) AS people FROM {_TYPED} "
        f"WHERE {column} IS NOT NULL GROUP BY 1"
    )
    several = min(PEOPLE_PER_CELL, max(2, export.size // 8))
    nonzero = "value <> 0" if guess.type.is_number else "TRUE"
    votes, values, shared, filled, distinct = one_row(
        db,
        f"""SELECT coalesce(sum(people), 0), count(*) FILTER (people >= {several}),
                   coalesce(sum(people) FILTER (people >= {several} AND {nonzero}), 0),
                   coalesce(sum(people) FILTER ({nonzero}), 0), count(*) FROM {_VOTES}""",
    )
    if votes < several and name != export.time:  # Its type would be that of a few people's cells.
        return Profile(name, guess.native or TEXT, seen="nearly empty so far")
    profile = Profile(
        name,
        guess.type,
        guess.format,
        guess.doubt,
        tuple(guess.null_values),
        values=values,
        filled=filled / max(votes, 1),
    )
    profile.shared, is_text = shared / filled if filled >= several else 1, guess.type == TEXT
    if not is_text and votes:
        ranked = f"SELECT value, sum(people) OVER (ORDER BY value) AS upto, people FROM {_VOTES}"
        few = min(max(votes // 50, 2), (votes - 1) // 2)
        profile.low, profile.high = one_row(
            db,
            f"SELECT min(value) FILTER (upto > {few}), max(value) FILTER (upto - people < {votes - few}) "
            f"FROM ({ranked})",
        )
    is_birth = guess.type.is_time and names.is_birth_name(name)
    variety = values if profile.shared > 0.9 else max(distinct, _FEW_NUMBERS)
    is_amount = guess.type.is_number and (guess.is_money or names.ends_as_money(name))
    if name == export.time:
        pass
    elif (names.is_personal_name(name, variety) and not (is_birth or is_amount)) or (
        is_text and names.holds_contacts(db, _VOTES)
    ):
        profile.left_out = _IDENTIFIES
    elif guess.type.is_time:
        profile.grouping = "births" if is_birth else "bands"
    elif guess.type.is_number and not _is_label(profile, guess, distinct):
        _as_amount(profile, guess, is_native=name in export.native)
    else:
        _as_label(profile, is_native=name in export.native)
    if profile.grouping == "values" and profile.values == 2 and profile.shared > 0.98:
        common = {
            str(value).removesuffix(".0")
            for (value,) in db.sql(f"SELECT value FROM {_VOTES} WHERE people >= {several}").fetchall()
        }
        flag = next((each for each in _FLAGS if {*each} == common), ())
        profile.flag = flag if profile.type == TEXT else tuple(map(int, flag)) * (profile.type == INTEGER)
    if not profile.left_out and not names.is_key_name(name):
        profile.seen = _seen(db, profile)
    return profile


def _is_label(profile: Profile, guess: Guess, distinct: int) -> bool:
    """Whether whole numbers are codes or ids: by name, all long and of one length, or consecutive."""
    name = profile.name
    if not (guess.whole or profile.type == INTEGER) or guess.unit or profile.low is None:
        return False
    if names.is_key_name(name) or names.is_money_name(name) or names.is_count_name(name):
        return names.is_key_name(name)
    serial = profile.shared < 0.1 and distinct > _MOST_IDS and profile.high - profile.low < distinct
    return bool(serial or len(str(int(profile.low))) == len(str(int(profile.high))) >= 8)


def _as_label(profile: Profile, *, is_native: bool) -> None:
    name = profile.name
    if profile.type.is_number and not is_native:  # A later file may bring V57.
        profile.type, profile.format = TEXT, None
    is_id = not names.is_code_name(name) and (names.is_key_name(name) or profile.type.is_number)
    if profile.shared < (0.1 if names.is_code_name(name) else 0.5):
        profile.left_out = _IDENTIFIES
    elif profile.values > (_MOST_IDS if is_id else _MOST_TEXTS):
        profile.left_out = "has too many values to group by"
    else:
        profile.grouping = "values"


def _as_amount(profile: Profile, guess: Guess, *, is_native: bool) -> None:
    """Only counts and scales become integers: an amount that is whole so far may have cents next month."""
    name, whole = profile.name, guess.whole or profile.type == INTEGER
    is_money = guess.is_money or names.is_money_name(name)
    counts = names.is_count_name(name)
    few = profile.shared > 0.95 and profile.values <= (_FEW_COUNTS if counts else _FEW_NUMBERS)
    few &= abs(profile.high or 0) <= _MOST_IDS
    years = whole and not is_money and 1900 <= (profile.low or 0) <= profile.high < 2100
    if profile.type == DOUBLE and whole and not (is_native or is_money or guess.unit):
        profile.type = INTEGER if counts or few or years else DOUBLE
    if years:
        profile.is_year = True
        profile.grouping = "values" if profile.high - profile.low < _FEW_NUMBERS else "decades"
    else:
        profile.grouping = "values" if few and not (is_money and whole) else "bands"
    is_choice = few and whole and profile.values <= 2 and profile.low and not (counts or is_money)
    profile.is_summed = not is_choice


def _leave_out_repeats(profiles: list[Profile]) -> None:
    """Of numbered columns with many codes, as diagnosis_1 to diagnosis_9, a seal can afford the first."""
    first: dict[str, str] = {}
    for each in profiles:
        stem = re.sub(r"\d+$", "", each.name)
        many = each.grouping == "values" and each.type == TEXT and each.shared < 0.95
        if stem in first and not each.left_out:
            each.grouping, each.left_out = None, f"continues {first[stem]}"
        elif many and stem != each.name and names.is_code_name(each.name):
            first[stem] = each.name


def _seen(db: Connection, profile: Profile) -> str:
    """Describes a column by its common values or a rounded range, so that no one's own value shows."""
    if isinstance(profile.low, date):
        return f"seen: the years {profile.low.year} to {profile.high.year}"
    if profile.grouping == "values" and profile.values <= _LISTED_VALUES and profile.type != BOOLEAN:
        found = db.execute(f"FROM {_VOTES} ORDER BY value").fetchall()
        common = [value for value, people in found if people >= _PEOPLE_PER_LISTED_VALUE]
        shown = [json.dumps(v, ensure_ascii=False) if isinstance(v, str) else f"{v:.15g}" for v in common]
        rare = " and rarer ones" if len(shown) < len(found) else ""
        return f"seen: values: [{', '.join(shown)}]{rare}" if shown else ""
    if profile.type.is_number:
        low, high = one_row(db, f"SELECT min(value), max(value) FROM {_VOTES}")
        return f"seen: min: {-_round_up(-float(low)):.15g}, max: {_round_up(float(high)):.15g}"
    return ""


def _round_up(value: float) -> float:
    """Rounds a positive value up to a power of ten, and any other to 0."""
    return 10.0 ** min(math.ceil(math.log10(value)), 308) if value > 0 else 0
