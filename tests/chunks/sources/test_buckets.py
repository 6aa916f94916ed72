"""Objects in S3, and folders as a table's `source`."""

import itertools
from pathlib import Path

import pytest

from tests.support.real_s3 import SECRET, real_s3
from tests.support.sourced import (
    BY_MONTH,
    ORDERS,
    at_time,
    by_month,
    fails,
    new_home,
    policy,
    stored,
    succeeds,
)

_numbers = itertools.count()


def text_of(*orders):
    return "id,who,at,paid\n" + "".join(f"{','.join(map(str, order))}\n" for order in orders)


@pytest.fixture(scope="module")
def client():
    with real_s3() as running:
        yield running


@pytest.fixture
def bucket(client):
    name = f"shop-{next(_numbers)}"
    client.create_bucket(Bucket=name)

    def put(key, text):
        client.put_object(Bucket=name, Key=key, Body=text.encode())

    return f"s3://{name}", put


@pytest.mark.thorough
def test_objects_folders_and_globs(bucket, tmp_path):
    url, put = bucket
    put("orders/2024 01.csv", text_of(*ORDERS[:2]))
    put("orders/2024 02.csv", text_of(*ORDERS[2:4]))
    put("orders/_SUCCESS", "")
    put("orders/later/", "")
    put("orders/later/rest.csv", text_of(*ORDERS[4:]))
    put("orders-old/all.csv", text_of((9, "eve", "2024-01-01", "x")))
    home = new_home(tmp_path, policy())
    told = succeeds("ingest", home, f"orders={url}/orders/2024 01.csv", "--period", "2024-01")
    assert f"read 2 rows from {url}/orders/2024 01.csv" in told
    assert "ingested before" in succeeds("ingest", home, f"orders={url}/orders/*.csv", "--period", "2024-02")
    succeeds("ingest", home, f"{url}/orders", "--from", "2024-03-01", "--to", "2024-04-30")
    assert by_month(home) == BY_MONTH
    before = stored(home)
    for place, cause in (
        (f"{url}/orders-old/", f"{url}/orders-old/all.csv, line 2, column paid"),
        (f"{url}/nothing", "matches no object"),
        ("s3://no-such-bucket/orders", "no-such-bucket"),
        (f"s3://id:{SECRET}@shop/orders", "without credentials"),
    ):
        told = fails("ingest", home, f"orders={place}", "--period", "2024-01", "--append")
        assert cause in told and SECRET not in told
    assert stored(home) == before
    assert not any(SECRET.encode() in content for content in before.values())


@pytest.mark.thorough
def test_a_draft_from_a_bucket_names_urls_and_leaves_no_copy(bucket, tmp_path):
    url, put = bucket
    put("orders.csv", text_of(*ORDERS))
    told = succeeds("init", tmp_path / "home", f"{url}/orders.csv", "--unit", "who", "--time", "at")
    assert f"hushql ingest {tmp_path}/home {url}/orders.csv\n" in told
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


@pytest.mark.thorough
def test_a_download_that_breaks_off_changes_nothing(bucket, tmp_path, monkeypatch):
    url, put = bucket
    put("orders.csv", text_of(*ORDERS))
    home = new_home(tmp_path, policy(f"{url}/orders.csv"))
    before = stored(home)

    async def cut_short(self, key, path, **_):
        Path(path).write_text(text_of(*ORDERS[:2]))

    monkeypatch.setattr("s3fs.S3FileSystem._get_file", cut_short)
    assert "Nothing was changed" in fails("sync", home)
    assert stored(home) == before


@pytest.mark.thorough
@pytest.mark.parametrize("where", ["bucket", "folder"])
def test_sync_picks_finished_periods_from_files(where, request, tmp_path):
    (tmp_path / "files").mkdir()
    local = tmp_path / "files", lambda name, text: (tmp_path / "files" / name).write_text(text)
    source, put = request.getfixturevalue("bucket") if where == "bucket" else local
    put("a.csv", text_of(ORDERS[0]))
    put("b.csv", text_of(*ORDERS[1:4]))
    with at_time("2024-02-29T20:00Z"):
        home = new_home(tmp_path, policy(source, end=""))
        succeeds("sync", home)
        assert by_month(home) == {1: 3}
    with at_time("2024-03-01T01:00Z"):
        succeeds("sync", home)
    with at_time("2024-04-01T01:00Z"):
        assert "Nothing changed." in succeeds("sync", home)  # March waits for its file.
        put("c.csv", text_of(ORDERS[4], (9, "eve", "2024-02-02T12:00:00Z", 64)))
        assert "left out 1 row from before 2024-03-01" in succeeds("sync", home)
        assert by_month(home) == {month: BY_MONTH[month] for month in (1, 2, 3)}
