"""One table, saved in many ways."""

import bz2
import gzip
import lzma

import pyarrow as pa
import pytest

from chunks.reading import digest, expand, sample_file
from policy.errors import BadInput
from policy.types import DATE, DOUBLE, INTEGER, TEXT

COLUMNS = "id: text, n: integer"
CLEAN = "id,n,name\n007,1,José\n008,2,Ann Lee\n009,3,\n"
ROWS = [("007", 1, "José"), ("008", 2, "Ann Lee"), ("009", 3, None)]
SAME = {
    "clean": CLEAN,
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")},
    "utf-16-be-bom": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "gzip": gzip.compress(CLEAN.encode("cp1252")),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "bzip2": bz2.compress(CLEAN.encode(), 1),
    "xz": lzma.compress(CLEAN.encode()),
    "fenced": f"```csv\n{CLEAN}```\n",
    "totals": CLEAN + "Total,6,\n",
    "totals-without-an-id": CLEAN + ",6,Sum:\n",
    "units-row": CLEAN.replace("007", ",pieces,\n007"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed-line-ends": CLEAN.replace("\n", "\r\n", 2),
    "no-final-newline": CLEAN.rstrip(),
    "no-break-space": CLEAN.replace("Ann Lee", "Ann\u00a0Lee"),
    "decomposed-accent": CLEAN.replace("é", "e\u0301"),
    **{f"separator-{ord(mark)}": CLEAN.replace(",", mark) for mark in ";\t|~"},
    "sep-line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Sales, by name\n\n" + CLEAN,
    "padded-title": "Sales,,\nExported,2024-01-01,\n,,\n" + CLEAN,
    "title-with-quote": '12" records\n' + CLEAN,
    "quoted-title": '"Sales, all"\r\n\r\n' + CLEAN.replace("\n", "\r\n"),
    "wrapped-header": CLEAN.replace("id,n,", 'id,"n\n",'),
    "header-case": CLEAN.replace("id,n,name", " ID , N ,name "),
    "spaces": CLEAN.replace(",", ", ").replace("Ann Lee", ' "Ann Lee"').replace("José", "José\u00a0"),
    "empty-rows": CLEAN.replace("008", "\n  \n,,\n008") + ",,\n\n",
    "separator-rows": CLEAN + ",,\n , ,\n",
    "trailing-separator": CLEAN.replace("\n", ",\n"),
    "aligned": "id    n  name\n007   1  José\n008   2  Ann Lee\n009   3\n",
    "spaces-and-quotes": ' id n name\n 007  1 José\n 008 2 "Ann Lee"\n 009 3 ""\n',
}


@pytest.mark.parametrize("name", SAME)
def test_reads_as_the_clean_file(reader, name):
    assert reader.read(SAME[name], COLUMNS) == ROWS
    assert list(reader.report.columns) == ["id", "n", "name"]


@pytest.mark.parametrize("name", ["title", "padded-title", "separator-59", "aligned", "trailing-separator"])
def test_header_is_found_without_a_policy(tmp_path, name):
    (tmp_path / "t").write_text(SAME[name], encoding="utf-8")
    sample = sample_file(tmp_path / "t", scratch=tmp_path, rows=2)
    assert (sample.names, sample.rows) == (
        ["id", "n", "name"],
        [("007", "1", "José"), ("008", "2", "Ann Lee")],
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("id,name\n1,a\n", "lacks the column n"),
        ("1,2\n3,4\n", "no header"),
        ("id,n,N\n1,2,3\n", "'N' twice"),
        ("id,n,_person\n1,2,3\n", "'_person' can't be"),
        ("id,n\n1,2\n3\n4,5,6\n", "line 3: the header has 2 columns, but this row has 1 (2 such rows)"),
        ("id,n,\n1,2,\n2,12,5\n3,4,\n", "line 3: the header has 2 columns"),
        ('id,n\n1,2\n"3,4\n5,6\n', "line 3: a quote is not closed"),
        ("id,n\n1,2\n3\0,4\n", "line 3: holds a NUL"),
        ("id,n,note\n1,2,a\n,5,b\n2,x,c\n", "line 4, column n: 'x' is not a valid integer"),
        (
            "id,n\né,1\n".encode() + b"a,2\n" * 2**18 + b"\xe9,2\n",
            "line 262147: is not text, or not all in utf-8",
        ),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cut short"),
        (b"PAR1\0\0\0\0", "can't be read"),
        (b"PK\x03\x04\0\0", "can't be read"),
        (b"\xd0\xcf\x11\xe0\0\0", "not a readable workbook"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals_name_their_cause(reader, content, cause):
    message = reader.refusal(content, COLUMNS)
    assert cause in message
    assert "t.csv" in message


def test_a_repeated_header_is_no_person(reader):
    assert "line 3: the header appears again" in reader.refusal("id,a\n1,x\nid,a\n2,y\n", "id: text")


def test_totals_below_ids_that_are_numbers(reader):
    assert reader.read("n,id\n1,5\n1,Total\n", "id: integer") == [("1", 5)]


def test_totals_are_not_taken_on_trust_without_ids(reader):
    assert "line 3: this looks like a row of totals" in reader.refusal(
        "a,n,b\nx,1,y\nTotal,1,\n", "n: integer"
    )


def test_names_match_as_words_unless_one_matches_exactly(reader):
    assert reader.read("Order Id,E-Mail\n1,a\n", "order_id: integer", ignore=["email"]) == [(1,)]
    assert list(reader.report.columns) == ["order_id"]
    assert reader.read("order id,order_id\nx,1\n", "order_id: integer") == [("x", 1)]


@pytest.mark.parametrize("word", ["Crème", "™", "£5", "Søren", "€"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_word_tells_the_encoding(reader, word, encoding):
    assert reader.read(f"a,b\n1,{word}\n".encode(encoding)) == [("1", word)]


@pytest.mark.parametrize(
    ("cell", "read"), [("Москва".encode("cp1251"), "'Ìîñêâà'"), (b"Cr\xe8me Cr\xc3\xa8me", "'CrÃ¨me'")]
)
def test_the_warning_of_a_code_page_shows_garbled_text(reader, cell, read):
    reader.read(b"a,b\n1," + cell)
    assert f"{read}. If that is garbled" in reader.report.warnings[0]


def test_lines_are_those_of_the_file(reader):
    assert reader.read('Title\nid,n\n"a\nb",1\n\nc,2\n', COLUMNS) == [("a\nb", 1), ("c", 2)]
    assert reader.lines == [3, 6]
    reader.read("Title\n\nid,n\na,1\nc,2\n", COLUMNS)
    assert reader.lines == [4, 5]
    reader.read('id,n\n5",1\n"a\nb",2\n', COLUMNS)
    assert reader.lines == [2, 3]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("irregular", ["", "  \n"])
@pytest.mark.parametrize("cell", ["a\r\nb", "a\rb", "a\n\nb", 'a "b", c', "a\\", "#a"])
def test_quoted_cells_survive_both_scans(reader, end, irregular, cell):
    quoted = cell.replace('"', '""')
    content = f'id,n{end}"{quoted}",1{end}{irregular}5" nail,2{end}'
    assert reader.read(content, COLUMNS) == [(cell, 1), ('5" nail', 2)]


def test_lines_stay_right_when_read_in_parallel(reader):
    count = 300_000
    (reader.folder / "t.csv").write_text("n,note\n" + "".join(f"{n},{'x' * 60}\n" for n in range(2, count)))
    reader.read(reader.folder / "t.csv", "n: integer", ignore=["note"])
    assert reader.db.execute("SELECT count(*) FROM t WHERE n = _line").fetchall() == [(count - 2,)]


def test_skipping_reports_what_it_left_out(reader):
    content = "id,n\na,1\nb,x\nc\nd,4\nTotal,5\n"
    assert reader.read(content, COLUMNS, skip_bad_rows=True) == [("a", 1), ("d", 4)]
    assert reader.report.skipped == 2
    assert all(f"line {line}" in reader.warnings for line in (3, 4, 6))


@pytest.mark.parametrize("content", ["id,n\n", "id,n", "id;n\r\n", "id n\n"])
def test_header_only(reader, content):
    assert reader.read(content, COLUMNS) == []
    assert reader.report.columns == {"id": TEXT, "n": INTEGER}


def test_one_column_with_spaces(reader):
    assert reader.read("full name\nAnn Lee\nBo Wu\n", "full name: text") == [("Ann Lee",), ("Bo Wu",)]


def test_a_header_with_an_unnamed_index_column(reader):
    assert reader.read(",a,b\n0,x,1\n1,y,2\n") == [("x", "1"), ("y", "2")]


def test_only_public_tables_get_guessed_types(reader):
    content = "n,x,day,zip\n1,1,2020-01-01,01234\n2,2.5,,99999\n"
    reader.read(content)
    assert set(reader.report.columns.values()) == {TEXT}
    reader.read(content, public=True)
    assert list(reader.report.columns.values()) == [INTEGER, DOUBLE, DATE, TEXT]


def test_later_files_take_the_first_ones_shape(reader):
    known = {"id": TEXT, "Size": INTEGER}
    assert reader.read("size,more,id\n1,x,a\n", known=known) == [("a", 1)]
    assert reader.report.columns == known
    assert "'more'" in reader.warnings
    assert "lacks the column Size" in reader.refusal("id\na\n", known=known)


def test_ignored_columns_are_left_out(reader):
    assert reader.read("id,Email,email,rowid\na,x,y,7\n", "id: text", ignore=["EMAIL"]) == [("a", "7")]


def test_odd_file_names_are_not_globs(reader):
    (reader.folder / "it's a1.csv").write_text("id,n\nother,9\n")
    for name in ("it's a[1].csv", "it's *.csv", 'a"\\?.csv.gz'):
        assert reader.read(CLEAN, COLUMNS, name=name) == ROWS
        assert expand(str(reader.folder / name)) == [reader.folder / name]


def test_expand_and_digest(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("b.csv", "a.csv", ".hidden", "_SUCCESS", "README.md", "sub/c.csv"):
        (tmp_path / name).write_text(name)
    assert [path.name for path in expand(str(tmp_path))] == ["a.csv", "b.csv", "c.csv"]
    assert [path.name for path in expand(f"{tmp_path}/*.csv")] == ["a.csv", "b.csv"]
    assert digest(tmp_path / "a.csv") != digest(tmp_path / "b.csv")
    with pytest.raises(BadInput, match="matches no file"):
        expand(f"{tmp_path}/*.tsv")


def test_progress_is_reported(reader):
    steps = []
    reader.read(CLEAN, COLUMNS, progress=steps.append)
    assert steps[-1] == "Reading t.csv 100%"
