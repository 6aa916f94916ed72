"""What a table remembers of its earlier files."""

import pytest

from tests.support.cli import hushql

POLICY = "budget: {{epsilon: 1}}\ntables: {{t: {{unit: id, keep_rows: forever, {}}}}}"


@pytest.fixture
def send(tmp_path):
    def ingest(keys, name, content="id,n\na,1\n"):
        home, policy, file = tmp_path / "home", tmp_path / "policy.yaml", tmp_path / name
        if not home.exists():
            policy.write_text(POLICY.format(keys))
            assert hushql("init", home, "--policy", policy).status == 0
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content)
        result = hushql("ingest", home, f"t={file}", "--append")
        return result.out + result.err

    return ingest


@pytest.mark.parametrize(
    ("keys", "first", "again", "is_known"),
    [
        ("", "t.csv", "shop=1/t.csv", True),  # the first has the digest that earlier releases stored
        ("", "shop=1/t.csv", "t.csv", True),
        ("", "shop=1/t.csv", "copy/shop=1/t.csv", True),
        ("ignore: [run]", "run=1/t.csv", "run=2/t.csv", True),
        ("", "shop=1/t.csv", "shop=2/t.csv", False),
    ],
)
def test_a_moved_file_counts_once(send, keys, first, again, is_known):
    assert "1 row" in send(keys, first)
    said = send(keys, again)
    assert ("was ingested before" in said, "1 row" in said) == (is_known, not is_known)


def test_a_format_without_a_currency_keeps_the_earlier_one(send):
    keys = 'columns: {n: {type: double, format: "1,234.56"}}'
    assert "1 row" in send(keys, "a.csv", "id,n\na,$1\n")
    assert "currencies $ and GBP" in send(keys, "b.csv", "id,n\nb,£1\n")
