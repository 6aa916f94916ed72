"""With the same keys and bounds, both engines store the same."""

import subprocess
import sys
from contextlib import closing
from datetime import date
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from chunks.home import Home
from chunks.ingest import ingest
from chunks.model_format import read_chunks
from chunks.seal import seal
from chunks.spark import commands
from rewriter.models import plan_model
from tests.support import models
from tests.support.datasets import AMPLE_BUDGET, SampleDataset
from tests.support.spark import SHOP, shop_sources, steady_bounds, stored_cells, twins

SHARED = Path(__file__).resolve().parents[3] / "shared"
END = date(2030, 1, 1)


def seal_on_both(folder, spark, policy, sources):
    ours, theirs = twins(folder, policy)
    with steady_bounds() as our_counts:
        ingest(ours, sources)
        seal(ours, before=END)
    with steady_bounds() as their_counts:
        commands.ingest(theirs, spark, sources)
        commands.seal(theirs, spark, before=END)
    assert their_counts == our_counts
    assert stored_cells(theirs) == stored_cells(ours)
    assert theirs.contents().id_style == ours.contents().id_style
    assert not list((theirs.path / "tmp").iterdir())
    return ours, theirs


def model_numbers(home):
    contents = home.contents()
    facts, numbers = contents.facts(home.policy, home.today()), {}
    with closing(duckdb.connect()) as db:
        for run in contents.model_runs:
            for each in read_chunks(db, home.path / run.file, plan_model(run.model, facts).design):
                fit, curve = each.summary, each.summary.curvature
                parts = [fit.gram, fit.classifier, *((curve.information, curve.pull) if curve else ())]
                floats = np.concatenate([part.ravel() for part in parts if part is not None])
                numbers[run.model, each.chunk, each.slice] = list(each.bounded_gram), floats
    return numbers


def assert_same_models(ours, theirs):
    expected, found = model_numbers(ours), model_numbers(theirs)
    assert expected
    assert found.keys() == expected.keys()
    for place, (integers, floats) in expected.items():
        assert found[place][0] == integers
        np.testing.assert_allclose(found[place][1], floats, rtol=1e-9, atol=1e-9)


def test_a_shop_with_every_kind_of_measure_and_a_model(tmp_path, spark):
    """CI runs this one, on real executor processes."""
    ours, theirs = seal_on_both(tmp_path, spark, SHOP, shop_sources(tmp_path))
    assert all(cells for _, cells in stored_cells(ours).values())
    assert_same_models(ours, theirs)


@pytest.mark.parametrize("extra", ["anchor: renewable, chunks_per_person: 1", "anchor: independent"])
def test_models_of_each_family(tmp_path, spark, extra):
    pq.write_table(pa.Table.from_pylist(models.customers(600)), tmp_path / "customers.parquet")
    policy = AMPLE_BUDGET + models.policy(*models.MODELS, table="chunks: 2", extra=extra)
    assert_same_models(*seal_on_both(tmp_path, spark, policy, [("customers", f"{tmp_path}/*.parquet")]))


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs ../shared")
def test_cdnow(tmp_path, spark):
    sources = [("purchases", str(SHARED / "data/CDNOW_master.txt"))]
    seal_on_both(tmp_path, spark, (SHARED / "examples/cdnow.yaml").read_text(), sources)


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs ../shared")
def test_tpch_from_open_rows(tmp_path, spark):
    generator = Path(sys.executable).with_name("tpchgen-cli")
    subprocess.run([generator, "parquet", "-s", "0.01", f"--output-dir={tmp_path}"], check=True)
    sources = [(name, f"{tmp_path}/{name}.parquet") for name in ("customer", "orders", "lineitem", "nation")]
    _, theirs = seal_on_both(tmp_path, spark, (SHARED / "examples/tpch.yaml").read_text(), sources)
    assert len(stored_cells(theirs)) == 5
    assert not theirs.contents().tables["lineitem"].files


def test_a_rollup_with_its_noise_at_the_seal(tmp_path, spark):
    rollup = (
        "{noise: seal, sql: 'SELECT region, COUNT(*) FROM visits JOIN shops ON shop = name GROUP BY ALL'}"
    )
    home = Home.create(tmp_path / "home", SHOP.partition("rollups:")[0] + f"rollups: {{noisy: {rollup}}}")
    commands.ingest(home, spark, sources := shop_sources(tmp_path))
    north = Path(sources[0][1]).read_text(encoding="utf-8").count(",north,")
    with SampleDataset(home) as data:
        answer = data.ask("SELECT COUNT(*) FROM visits JOIN shops ON shop = name WHERE region = 'up'")
    assert answer["rows"][0][0] == pytest.approx(north, rel=0.1)
    assert answer["cost"]["epsilon"] == 0
