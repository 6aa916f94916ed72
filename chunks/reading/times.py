"""SQL that reads dates and timestamps, as the clocks of the table's zone show them. UTC is the default."""

from policy.formats import COUNTED_TIMES, first_year, time_pattern
from policy.types import TIMESTAMP, SqlType, quote_value

_CLOCK = (
    r"(?i)^(.+?)(?:(?:T|,? +)(\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?) ?([AP]M)? ?"
    r"(Z|UTC|GMT)? ?(?:([-+])(\d\d?):?([0-5]\d)?|([a-z]+/[a-z_/-]+))?)?$"
)
_PARTS = "['day', 'clock', 'half', 'utc', 'sign', 'hours', 'minutes', 'zone']"
_YEAR_LAST = r"^(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4})"
_NAMED_MONTHS = [f"{order} %Y" for month in ("%b", "%B") for order in (f"{month} %d", f"%d {month}")]


def in_range(value: str, kind: SqlType = TIMESTAMP) -> str:
    return f"{value} >= {kind.sql} '0001-01-01' AND {value} < {kind.sql} '10000-01-01'"


def evidence(cell: str) -> tuple[str, str, str]:
    """Conditions on a cell: the day must come first; the month must; either could, with different results."""
    first, second = (f"TRY_CAST(regexp_extract({cell}, '{_YEAR_LAST}', {n}) AS INTEGER)" for n in (1, 2))
    return (
        f"{first} BETWEEN 13 AND 31 AND {second} <= 12",
        f"{second} BETWEEN 13 AND 31 AND {first} <= 12",
        f"{first} BETWEEN 1 AND 12 AND {second} BETWEEN 1 AND 12 AND {first} <> {second} "
        rf"AND NOT regexp_matches({cell}, '^\d+\.')",
    )


def on_clocks(utc: str, zone: str) -> str:
    return utc if zone == "UTC" else f"try(timezone({quote_value(zone)}, timezone('UTC', {utc})))"


def quick(cell: str, kind: SqlType, spelling: str | None, zone: str) -> str:
    """The value if it has the declared format, or without one the commonest spellings; else NULL."""
    if spelling:
        read = _counted if spelling in COUNTED_TIMES else _patterned
        return f"({read(cell, spelling, zone)})::{kind.sql}"
    # 24:00 is left to the slow path, which checks that the next day is still in range.
    iso = r"[1-9]\d{3}-\d\d-\d\d[ T]([01]\d|2[0-3]):\d\d:\d\d(\.\d+)?" + ("Z?" if zone == "UTC" else "")
    return (
        f"CASE WHEN strlen({cell}) = 10 AND {cell} >= '1' AND {cell} LIKE '____-__-__' "
        f"THEN TRY_CAST({cell} AS DATE)::{kind.sql} "
        rf"WHEN regexp_full_match({cell}, '[12]\d{{7}}') THEN try_strptime({cell}, '%Y%m%d')::{kind.sql} "
        f"WHEN regexp_full_match({cell}, '{iso}') THEN TRY_CAST({cell} AS TIMESTAMP)::{kind.sql} END"
    )


def _patterned(cell: str, spelling: str, zone: str) -> str:
    pattern = time_pattern(spelling) or ""
    parsed = f"make_timestamp(epoch_us(try_strptime({cell}, {quote_value(pattern)})))"
    if (first := first_year(spelling)) and "%y" in pattern:
        parsed = f"({parsed} + to_years(100 * ceil(({first} - year({parsed})) / 100)::INTEGER))"
    if "%z" in pattern.lower():
        parsed = on_clocks(parsed, zone)
    # %Y would take 97 for the year 97.
    return f"try(CASE WHEN year({parsed}) BETWEEN 1000 AND 9999 AND {cell} <> 'epoch' THEN {parsed} END)"


def _counted(cell: str, spelling: str, zone: str) -> str:
    number = f"TRY_CAST(replace({cell}, ',', '.') AS DOUBLE)"
    steps = f"{number} * {COUNTED_TIMES[spelling]}"
    if (
        spelling == "excel"
    ):  # Its days include 29 February 1900, and a float holds its times to the millisecond.
        start = (
            f"CASE WHEN {number} >= 61 THEN DATE '1899-12-30' "
            f"WHEN {number} >= 1 AND {number} < 60 THEN DATE '1899-12-31' END"
        )
        moment = f"({start} + to_microseconds(round({steps}, -3)::BIGINT))"
    else:
        moment = on_clocks(f"make_timestamp(nullif({steps}, 0)::BIGINT)", zone)  # 0 is a zero date
    # 1.70438E+09 is what a spreadsheet leaves of a Unix time.
    is_number = rf"regexp_full_match({cell}, '-?\d+([.,]\d+)?(e0)?|\d\.\d{{9,}}[eE]\+?\d+')"
    return f"try(CASE WHEN {is_number} AND {in_range(moment)} THEN {moment} END)"


def thorough(kind: SqlType, spelling: str | None, order: str | None, zone: str) -> list[str]:
    """Steps from a tidy cell `x` to its value. `order` is "day" or "month", whichever comes first, if known.

    A declared format may be that of the day alone, and ISO dates are read under any.
    """
    split = f"struct_insert(regexp_extract(x, '{_CLOCK}', {_PARTS}), cell := x)"
    other = quick("x.day", TIMESTAMP, spelling, zone) if spelling else _day("x.day", order)
    day = (
        r"CASE WHEN regexp_full_match(x.day, '\d{4}-\d\d-\d\d') THEN TRY_CAST(x.day AS DATE) "
        f"ELSE ({other})::DATE END"
    )
    clock = "TRY_CAST(replace(x.clock, ',', '.') AS TIME)"
    written = (
        f"{day} + CASE WHEN x.clock = '' THEN TIME '00:00' WHEN x.half = '' THEN {clock} "
        f"WHEN hour({clock}) BETWEEN 1 AND 12 THEN {clock} + to_hours("
        f"12 * ((upper(x.half) = 'PM')::INTEGER - (hour({clock}) = 12)::INTEGER)) END"
    )
    offset = (
        "to_minutes(CASE WHEN x.sign = '' THEN 0 WHEN x.hours::INTEGER <= 14 THEN "
        "(x.sign || '1')::INTEGER * (x.hours::INTEGER * 60 + ('0' || x.minutes)::INTEGER) END)"
    )
    zoned = "make_timestamp(epoch_us(TRY_CAST(x.written::VARCHAR || ' ' || x.zone AS TIMESTAMPTZ)))"
    utc = f"CASE WHEN x.zone = '' THEN x.written - {offset} ELSE {zoned} END"
    moment = f"CASE WHEN x.utc || x.sign || x.zone = '' THEN x.written ELSE {on_clocks(utc, zone)} END"
    if spelling:
        moment = f"coalesce({quick('x.cell', TIMESTAMP, spelling, zone)}, {moment})"
    value = f"CASE WHEN {in_range('x')} THEN x::{kind.sql} END"
    return [split, f"struct_insert(x, written := {written})", moment, value]


def _day(text: str, order: str | None) -> str:
    words = f"regexp_replace({text}, '[-/., ]+', ' ', 'g')"
    day_first, month_first = (f"try_strptime({words}, '{codes} %Y')" for codes in ("%d %m", "%m %d"))
    # Dots are the custom of countries that put the day first.
    undecided = f"CASE WHEN contains({text}, '.') OR {day_first} = {month_first} THEN {day_first} END"
    year_last = {"day": day_first, "month": month_first, None: undecided}[order]
    return (
        rf"CASE WHEN regexp_full_match({text}, '{_YEAR_LAST}') THEN {year_last} "
        rf"WHEN regexp_full_match({text}, '[12]\d{{7}}(\.0)?') THEN try_strptime({text}[:8], '%Y%m%d') "
        rf"WHEN regexp_full_match({text}, '\d{{4}}[-/.]\d\d?[-/.]\d\d?') "
        f"THEN try_strptime({words}, '%Y %m %d') "
        rf"WHEN regexp_matches({text}, '\D\d{{4}}$') THEN try_strptime({words}, {_NAMED_MONTHS}) END"
    )
