"""SQL that reads dates and timestamps, into UTC. A time without a zone is UTC already."""

from policy.types import TIMESTAMP, SqlType, quote_value

_CLOCK = (
    r"(?i)^(.+?)(?:(?:T|,? +)(\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?) ?([AP]M)? ?"
    r"(?:Z|UTC|GMT)? ?(?:([-+])(\d\d?):?([0-5]\d)?|([a-z]+/[a-z_/-]+))?)?$"
)
_PARTS = "['day', 'clock', 'half', 'sign', 'hours', 'minutes', 'zone']"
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


def quick(cell: str, kind: SqlType, pattern: str | None) -> str:
    """The value if it has the declared pattern, or without one the commonest spellings; else NULL."""
    if pattern:
        parsed = f"make_timestamp(epoch_us(try_strptime({cell}, {quote_value(pattern)})))"
        # %Y would take 97 for the year 97.
        valid = f"year({parsed}) BETWEEN 1000 AND 9999 AND {cell} <> 'epoch'"
        return f"try(CASE WHEN {valid} THEN {parsed}::{kind.sql} END)"
    # 24:00 is left to the slow path, which checks that the next day is still in range.
    iso = r"[1-9]\d{3}-\d\d-\d\d[ T]([01]\d|2[0-3]):\d\d:\d\d(\.\d+)?Z?"
    return (
        f"CASE WHEN strlen({cell}) = 10 AND {cell} >= '1' AND {cell} LIKE '____-__-__' "
        f"THEN TRY_CAST({cell} AS DATE)::{kind.sql} "
        rf"WHEN regexp_full_match({cell}, '[12]\d{{7}}') THEN try_strptime({cell}, '%Y%m%d')::{kind.sql} "
        f"WHEN regexp_full_match({cell}, '{iso}') THEN TRY_CAST({cell} AS TIMESTAMP)::{kind.sql} END"
    )


def split(cell: str) -> str:
    return f"regexp_extract({cell}, '{_CLOCK}', {_PARTS})"


def moment(parts: str, order: str | None, *, iso_only: bool) -> str:
    """The timestamp of a `split` cell. `order` is "day" or "month", whichever comes first, if known."""
    day = f"TRY_CAST({parts}.day AS DATE)"
    day = rf"CASE WHEN regexp_full_match({parts}.day, '\d{{4}}-\d\d-\d\d') THEN {day} " + (
        "END" if iso_only else f"ELSE ({_day(f'{parts}.day', order)})::DATE END"
    )
    clock = f"TRY_CAST(replace({parts}.clock, ',', '.') AS TIME)"
    local = (
        f"({day} + CASE WHEN {parts}.clock = '' THEN TIME '00:00' WHEN {parts}.half = '' THEN {clock} "
        f"WHEN hour({clock}) BETWEEN 1 AND 12 THEN {clock} + to_hours("
        f"12 * ((upper({parts}.half) = 'PM')::INTEGER - (hour({clock}) = 12)::INTEGER)) END)"
    )
    offset = (
        f"to_minutes(CASE WHEN {parts}.sign = '' THEN 0 WHEN {parts}.hours::INTEGER <= 14 THEN "
        f"({parts}.sign || '1')::INTEGER "
        f"* ({parts}.hours::INTEGER * 60 + ('0' || {parts}.minutes)::INTEGER) END)"
    )
    zoned = f"make_timestamp(epoch_us(TRY_CAST({local}::VARCHAR || ' ' || {parts}.zone AS TIMESTAMPTZ)))"
    return f"CASE WHEN {parts}.zone = '' THEN {local} - {offset} WHEN {parts}.zone <> '' THEN {zoned} END"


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
