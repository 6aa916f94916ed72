import re

from tests.support.cli import hushql, spent


def test_the_demo_seals_answers_and_refuses(tmp_path):
    home = tmp_path / "my shop"
    result = hushql("demo", "--keep", home)
    assert result.status == 0, result.err
    for part in ("Files with rows: 0", "Refused:", f"hushql shell '{home}'"):
        assert part in result.out
    assert not [*home.rglob("*.parquet"), *home.rglob("*.csv")]
    assert spent(home) == 3

    cells = re.findall(r"([\d,.]+) ± [\d,.]+ +([\d,.]+)$", result.out, re.MULTILINE)
    assert len(cells) == 8
    for private, exact in cells:
        assert 0.5 < float(private.replace(",", "")) / float(exact.replace(",", "")) < 2

    again = hushql("demo", "--keep", home)
    assert again.status == 2 and "already" in again.err and spent(home) == 3
