"""Each column's type and format, as the great majority of people's cells support them.

Analysts see the types, so no one person may tip them: each has one vote, and every number that comes as
text gets the same wide type. A few odd cells are faults for ingest to name.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date

from chunks.drafting.time_formats import Moments, counted_format, short_year_format
from chunks.drafting.votes import Votes, take_votes
from chunks.reading.cells import Field, select_values
from chunks.reading.units import PERCENT_DOUBT, is_currency
from chunks.store.duck import Connection
from policy.labels import label_key
from policy.model import Column
from policy.types import BOOLEAN, DATE, DOUBLE, INTEGER, TEXT, TIMESTAMP, SqlType, quote_name

_TWO_WAYS = "is ambiguous, as it can be read in two ways: declare its `format`"
_DATE_WORDS = r"(?i)date|day|time|birth|dob|(^|_)dt($|_)|_(at|on)$"
_MISSING = r"(?i)[?._*]+|unk\D*|missing|none|nil|tb[acd]|refused|declined|undefined|\D*(not |n.t know)\D*"
"""Other words may stand for a value, as "free" and "unlimited" do."""
_SCALED = r"(?i)[-$€£]*\d[\d.,]* ?(k|m|b|mn|bn|mio\.?|cr|dr)"
_CALENDAR_PARTS = ("year", "month", "week", "day", "hour")
_MANY_VALUES, _MOST_LABELS = 20, 100
_SLIPS = "spells one value in two ways, such as another case: declare its `values` to read them as one"


@dataclass(frozen=True)
class Guess:
    type: SqlType
    format: str | None = None
    doubt: str = ""
    whole: bool = False
    """Nearly everyone's numbers are whole."""
    unit: str = ""
    padded: bool = False
    """Digits with leading zeros, or too many for a number: a code, and so text."""
    null_values: tuple[str, ...] = ()
    """Words such as "unknown", which several people have in place of a number or a time."""
    native: SqlType | None = None
    """The type that the file gives it."""
    style: str | None = None
    """As `Field.style`, to look at the values even where the format is in doubt."""

    @property
    def is_money(self) -> bool:
        return is_currency(self.unit)


@dataclass(frozen=True)
class _Rest:
    """What the whole file shows, for the columns that can't speak for themselves."""

    mark: str | None
    order: str | None
    moments: Moments
    separator: str
    today: date


def guess_types(
    db: Connection,
    relation: str,
    names: Sequence[str],
    *,
    person: str | None,
    time: str | None,
    native: Mapping[str, SqlType],
    today: date,
    separator: str = ";",
) -> dict[str, Guess]:
    """`relation` holds text but for its `native` columns. Without a `person`, each row is one."""
    votes = take_votes(db, relation, names, person)
    spelled = [its for name, its in votes.items() if native.get(name, TEXT) == TEXT]
    marks = {its.mark for its in spelled if its.most(lambda cell: cell.is_number)} - {None}
    dated = [its for its in votes.values() if its.most(lambda cell: cell.is_time)]
    orders = {its.order for its in dated} - {None}
    rest = _Rest(
        marks.pop() if len(marks) == 1 else None,
        orders.pop() if len(orders) == 1 else None,
        sorted(
            moment for its in dated for cell in its.cells if (moment := cell.day_first or cell.month_first)
        ),
        separator,
        today,
    )
    guesses = {name: _guess(name, its, native.get(name), name == time, rest) for name, its in votes.items()}
    texts = {cell.text for name, its in votes.items() if guesses[name].type == TEXT for cell in its.cells}
    for name, its in votes.items():
        if name != time and (words := _marks(its, guesses[name], texts)):
            unmarked = Votes({cell: weight for cell, weight in its.cells.items() if cell.text not in words})
            guesses[name] = replace(_guess(name, unmarked, native.get(name), False, rest), null_values=words)
    return {name: replace(its, native=native.get(name)) for name, its in guesses.items()}


def _marks(votes: Votes, guess: Guess, texts: Collection[str]) -> tuple[str, ...]:
    """As `null_values` hold for the whole table, a word that a text column has can't be one."""
    if not guess.doubt or not (guess.type.is_number or guess.type.is_time):
        return ()
    words = [cell for cell in votes.cells if re.fullmatch(_MISSING, cell.text) and cell.text not in texts]
    total = sum(votes.cells.values())
    return tuple(cell.text for cell in words if votes.cells[cell] > max(2.5, total / 100))


def _can_do_without(votes: Votes, odd: Votes) -> bool:
    """Whether the odd cells are a few faults, or else a word or two among very many different values."""
    if votes.few(lambda cell: cell in odd.cells):
        return True
    has_codes = not votes.few(lambda cell: cell in odd.cells and bool(re.search(r"\d", cell.text)))
    is_mostly_sound = sum(odd.cells.values()) < sum(votes.cells.values()) / 2
    return is_mostly_sound and not has_codes and len(odd.cells) <= 3 and len(votes.cells) > _MANY_VALUES


def typed_sql(relation: str, guesses: Mapping[str, Guess], keep: Collection[str] = ()) -> str:
    """Selects the `keep` columns as they are, and the guessed ones as values. Bad cells are NULL."""
    fields = [
        Field(
            at,
            name,
            its.type,
            Column(type=its.type, format=its.format),
            False,
            its.native,
            its.style,
            its.unit,
        )
        for at, (name, its) in enumerate(guesses.items())
    ]
    kept = {f"_line_kept{at}": quote_name(name) for at, name in enumerate(keep) if name not in guesses}
    cells = [f"{field.stored} AS c{field.index}" for field in fields]
    cells += [*(f"{name} AS {alias}" for alias, name in kept.items()), "0 AS line", "false AS blank"]
    scan = f"SELECT {', '.join(cells)} FROM {relation}"
    values = select_values(scan, fields, [f"{alias} AS {name}" for alias, name in kept.items()])
    return f"SELECT * EXCLUDE (_line, _line_blank, _line_odd) FROM ({values})"


def _guess(name: str, votes: Votes, native: SqlType | None, is_time: bool, rest: _Rest) -> Guess:
    if native and (native.is_time or (native == BOOLEAN and not is_time)):
        return Guess(native)
    if time := _time(name, votes.without(lambda cell: cell.is_zero_date), is_time, rest):
        return time
    if native and native != TEXT:
        return Guess(native, whole=votes.few(lambda cell: not cell.is_whole))
    if votes.few(lambda cell: cell.text.lower() not in ("true", "false")):
        return Guess(
            BOOLEAN,
            doubt=_strays(votes.any(lambda cell: cell.text.lower() not in ("true", "false")), BOOLEAN),
        )
    is_calendar = name.lower() in _CALENDAR_PARTS and votes.most(lambda cell: cell.text.isdigit())
    padding = r"\d{16,}" if is_calendar else r"0\d+|\d{16,}"
    if votes.cells and not votes.few(lambda cell: bool(re.fullmatch(padding, cell.text))):
        return Guess(TEXT, padded=votes.most(lambda cell: cell.text.isalnum()))
    number = _number(votes, rest)
    if number and number.whole and is_calendar:
        return replace(number, type=INTEGER)
    # Where a file could have stored numbers, digits as text are a code.
    if number and not (native and number.whole and not number.unit):
        return number
    if len(votes.cells) > _MANY_VALUES and not votes.few(
        lambda cell: bool(re.fullmatch(_SCALED, cell.text)), 0.3
    ):
        return Guess(TEXT, doubt="has amounts like 5k or 12 CR, which can't be summed: export plain numbers")
    labels = {cell.text for cell in votes.cells}
    has_slips = len(set(map(label_key, labels))) < len(labels) <= _MOST_LABELS
    return Guess(TEXT, doubt=_SLIPS * has_slips)


def _strays(found: bool, kind: SqlType) -> str:
    way_out = "correct them, list them under `null_values`, or declare it as text"
    return f"has a few cells that are not of type {kind}: {way_out}" if found else ""


def _number(votes: Votes, rest: _Rest) -> Guess | None:
    ranked = votes.ranked(lambda cell: cell.unit if cell.unit or cell.with_point != 0 else None)
    currencies = [unit for unit in ranked if is_currency(unit)]
    unit = next(iter(currencies or ranked), "")
    # 5 kg beside 12 lb is a quantity to mend, but 12A beside 3B is a code.
    is_quantity = len(ranked) <= 3 and len(votes.cells) > _MANY_VALUES and "" not in ranked
    allowed = {*ranked} if is_quantity else {*currencies, unit, *([""] if currencies or not unit else [])}
    odd = votes.without(lambda cell: cell.is_number and (cell.unit in allowed or cell.with_point == 0))
    if not _can_do_without(votes, odd):
        return None
    unsure = votes.without(lambda cell: not cell.is_ambiguous_number)
    mark = votes.mark or rest.mark
    if not mark and rest.separator == "," and unsure.most(lambda cell: "," in cell.text):
        mark = "."  # A program that puts commas between cells doesn't take them for decimal marks.
    doubt = _strays(bool(odd.cells), DOUBLE)
    if len(mixed := ranked if is_quantity else currencies) > 1:
        doubt = f"mixes {' and '.join(mixed)}, so ingest will stop: convert it to one of them"
    elif unsure.cells and not mark and rest.separator:  # A workbook's and JSON's numbers are never in doubt.
        doubt = _TWO_WAYS
    doubt = doubt or PERCENT_DOUBT * (unit == "%")
    shown = unit if not votes.few(lambda cell: cell.unit == unit) else ""
    is_plain = votes.few(lambda cell: cell.is_ambiguous_number or "," in cell.text) and not shown
    spelling = None
    if mark and (not is_plain or (unsure.cells and not votes.mark)):
        spelling = f"{'1,234.56' if mark == '.' else '1.234,56'} {shown}".strip()
    whole = votes.few(lambda cell: bool(((cell.with_comma if mark == "," else cell.with_point) or 0) % 1))
    return Guess(DOUBLE, spelling, doubt, whole, shown, style=mark or ".")


def _time(name: str, votes: Votes, is_time: bool, rest: _Rest) -> Guess | None:
    kind = DATE if votes.few(lambda cell: ":" in cell.text) or not votes.cells else TIMESTAMP
    if spelling := counted_format(name, votes, is_time, rest.moments, rest.today):
        return Guess(
            DATE if spelling == "excel" and votes.few(lambda cell: not cell.is_whole) else TIMESTAMP, spelling
        )
    if spellings := short_year_format(name, votes, rest.order, rest.moments, rest.today):
        return Guess(kind, spellings[0]) if len(spellings) == 1 else Guess(kind, doubt=_TWO_WAYS)
    is_compact = votes.any(lambda cell: cell.is_number)  # 19970131
    could_be_number = is_compact and len(votes.cells) <= _MANY_VALUES and not re.search(_DATE_WORDS, name)
    if not is_time and (
        could_be_number or not _can_do_without(votes, votes.without(lambda cell: cell.is_time))
    ):
        return None
    order, doubt = votes.order or rest.order, _strays(votes.any(lambda cell: not cell.is_time), kind)
    dividers = votes.ranked(lambda cell: cell.divider)
    is_unsure = votes.any(lambda cell: cell.is_ambiguous_time and "." not in cell.text[:3])
    if is_unsure and not order:
        return Guess(kind, doubt=_TWO_WAYS, style="day")
    is_needed = is_unsure and not votes.order
    if order and len(dividers) == 1 and (is_needed or votes.most(lambda cell: bool(cell.divider))):
        return Guess(
            kind, dividers[0].join(["%d", "%m", "%Y"] if order == "day" else ["%m", "%d", "%Y"]), doubt
        )
    return Guess(kind, doubt=doubt, style=votes.order)
