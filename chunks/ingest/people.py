"""From ids to subjects, in SQL. One person under two ids could add twice the bound to an answer."""

from chunks.store.catalog import IdStyle
from policy.types import quote_value

ONE_SPELLING = (
    "Write each person's id in one way everywhere; spreadsheets often drop leading zeros. "
    "If only the case differs, give the table `unit_case: fold` before its first batch."
)


def person_sql(key: bytes, id_text: str) -> str:
    """The subject's number: the first 64 bits, signed, of MD5(key in hex, id). No other id affects it."""
    return f"CAST(CAST(unhex(left(md5({quote_value(key.hex())} || {id_text}), 16)) AS BIT) AS BIGINT)"


def row_person_sql(key: bytes, table: str, name: str) -> str:
    """The number of a row that is a person of its own. `name` is SQL for a text that no other row has.

    Privacy: the keyed hash makes it as good as a fresh random number, so no other row affects it.
    """
    return person_sql(key, f"{quote_value(f'a row of {table}: ')} || {name}")


def _matches(text: str, pattern: str) -> str:
    """A match of the whole text that DuckDB and Spark read alike, if the pattern has no backslash."""
    return f"regexp_extract({text}, '^{pattern}', 0) = nullif({text}, '')"


def all_digits(text: str) -> str:
    return _matches(text, "[0-9]+")


# Case is ignored only in e-mail addresses and long hex ids: short base-64 ids do differ by case alone.
PLAIN_ID = f"""CASE
    WHEN {_matches("id", "[+]?[0-9]+(?:[.]0*)?")} THEN regexp_extract(id, '^[+]?0*([0-9]+)', 1)
    WHEN {_matches("id", "[0-9A-Fa-f-]{32,}")} THEN lower(replace(id, '-', ''))
    WHEN contains(id, '@') THEN lower(id) ELSE id END"""
"""The column `id` in a form that all spellings of one id share."""


def mark_sql(key: bytes) -> str:
    """What a tombstone keeps of the column `id`: a keyed hash that all of its spellings share."""
    return person_sql(key, PLAIN_ID)


ID_LENGTHS = f"""min(length(id)) FILTER (WHERE {all_digits("id")}) AS shortest,
    max(length(id)) FILTER (WHERE id LIKE '0_%' AND {all_digits("id")}) AS padded"""
"""The lengths of the shortest `id` of digits, and of the longest zero-padded one."""


def style_with(style: IdStyle, shortest: int | None, padded: int | None) -> IdStyle:
    """Adds a batch's `ID_LENGTHS` to what the catalog remembers of ids, which outlasts their erasure."""
    if not shortest:
        return style
    return IdStyle(min(shortest, style.shortest or shortest), max(padded or 0, style.zero_padded))
