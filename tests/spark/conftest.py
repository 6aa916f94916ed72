"""Tests that start Spark run only with the extra installed and HUSHQL_TEST_SPARK set to a master."""

import os

import pytest

from chunks.spark.cluster import start


@pytest.fixture(scope="session")
def master():
    if not os.environ.get("HUSHQL_TEST_SPARK"):
        pytest.skip("starts Spark: run scripts/test-spark")
    return os.environ["HUSHQL_TEST_SPARK"]


@pytest.fixture(scope="session")
def spark(master, tmp_path_factory):
    with start(master, tmp_path_factory.mktemp("spark")) as session:
        yield session
