"""From ids to people. If one person were split in two, they could add twice the bound to an answer."""

from collections.abc import Sequence

from chunks.ingest.row_checks import ONE_SPELLING, style_checks, style_with
from chunks.ingest.staging import Staged
from chunks.store.catalog import IdStyle
from chunks.store.duck import Connection, one_row
from policy.types import quote_name, quote_value


def person_sql(key: bytes, id_text: str) -> str:
    """The first 64 bits, signed, of MD5(key in hex, id). It depends on no other person."""
    return f"CAST(CAST(unhex(left(md5({quote_value(key.hex())} || {id_text}), 16)) AS BIT) AS BIGINT)"


def id_text(column: str, alias: str = "s") -> str:
    return f"CAST({alias}.{quote_name(column)} AS VARCHAR)"


def check_spellings(
    db: Connection, batch: Sequence[tuple[Staged, str]], stored: Sequence[tuple[str, str]], earlier: IdStyle
) -> IdStyle:
    """Stop at ids that differ only in spelling, and return the style to remember.

    `batch` and `stored` pair rows with their unit column. `earlier` stands in for ids that were erased.
    """
    relations = [(staged.name, unit, not staged.support) for staged, unit in batch]
    relations += [(rows, unit, False) for rows, unit in stored]
    every_id = " UNION ALL ".join(
        f"SELECT {id_text(unit)} AS id, {is_new} AS is_new "
        f"FROM (SELECT DISTINCT {quote_name(unit)} FROM {rows}) s"
        for rows, unit, is_new in relations
    )
    db.execute(f"CREATE TABLE ids AS SELECT id, bool_and(is_new) AS is_new FROM ({every_id}) GROUP BY id")
    # Case is ignored only in e-mail addresses and long hex ids: short base-64 ids do differ by case alone.
    db.execute(r"""
        CREATE TABLE respelled AS
        SELECT id, first_value(id) OVER (PARTITION BY plain ORDER BY is_new, length(id), id) AS usual
        FROM (SELECT *, CASE
                WHEN regexp_full_match(id, '\+?\d+(\.0*)?') THEN regexp_extract(id, '^\+?0*(\d+)', 1)
                WHEN regexp_full_match(id, '[0-9A-Fa-f-]{32,}') THEN lower(replace(id, '-', ''))
                WHEN contains(id, '@') THEN lower(id)
                ELSE id END AS plain
              FROM ids)
        QUALIFY id <> usual""")
    new = [(staged, unit) for staged, unit in batch if not staged.support]
    for staged, unit in new:
        example = db.execute(
            f"SELECT id, usual FROM respelled WHERE id IN (SELECT {id_text(unit)} FROM {staged.name} s) "
            "ORDER BY id LIMIT 1"
        ).fetchone()
        if example:
            staged.reject(
                f"{id_text(unit)} IN (SELECT id FROM respelled)",
                unit,
                f"with a second spelling of what looks like one id ({example[0]!r} and {example[1]!r})",
                ONE_SPELLING,
            )
    for staged, unit in new:
        text = id_text(unit)
        for check in style_checks(unit, earlier, text, rf"regexp_full_match({text}, '\d+')"):
            staged.reject(*check)
    return _style_after(db, new, earlier)


def _style_after(db: Connection, new: Sequence[tuple[Staged, str]], style: IdStyle) -> IdStyle:
    for staged, unit in new:
        ids = f"(SELECT DISTINCT {quote_name(unit)} FROM {staged.name}) s"
        shortest, padded = one_row(
            db,
            rf"""SELECT min(length(id)), max(length(id)) FILTER (id LIKE '0_%')
                 FROM (SELECT {id_text(unit)} AS id FROM {ids}) WHERE regexp_full_match(id, '\d+')""",
        )
        style = style_with(style, shortest, padded)
    return style
