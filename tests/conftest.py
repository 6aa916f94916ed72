import gc
import os
import shutil
import tarfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from unittest.mock import patch

import pytest

# Before numpy loads. On the tests' small matrices, its threads would only spin beside the other worker.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from gateway.answering.waiting import SLEEP
from gateway.ledger import measurements
from tests.support.neighbours import neighbouring_shops

THOROUGH = """
    at_rest/test_blur at_rest/test_hard_cases chunks/ingest/test_batches fuzz/ gateway/audit/test_planted_bugs
    gateway/operations/test_robustness gateway/owner/test_damage learning/test_at_rest learning/test_private
    released/ rewriter/test_generated rewriter/test_workloads spending/test_at_rest spending/test_lifetime
    spending/test_many_runs at_rest/test_bands rewriter/test_hot_tables.py::test_generated
    gateway/owner/test_advise.py::test_advised_rollups gateway/owner/test_drafting.py::test_the_printed
    gateway/owner/test_erasure.py::test_an_erasure_that_is_killed
    chunks/store/test_home.py::test_a_seal_that_dies
"""
"""The tests that seal or ask many times over. `scripts/test` leaves them to `scripts/test -m thorough`."""


def pytest_itemcollected(item):
    if item.nodeid.removeprefix("tests/").startswith(tuple(THOROUGH.split())):
        item.add_marker("thorough")


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would walk all the modules again.


@pytest.fixture(autouse=True)
def waits():
    """The delays of a test's own queries, which it does not sit out. A server's threads do."""
    drawn = []
    before = SLEEP.set(drawn.append)
    yield drawn
    SLEEP.reset(before)


@pytest.fixture(autouse=True)
def own_measurements(request):
    """On a dataset that tests share, none reuses what another paid for, so their order doesn't matter."""
    versioned = measurements._versioned
    with patch.object(measurements, "_versioned", lambda topic: versioned(request.node.nodeid + topic)):
        yield


@pytest.fixture(scope="session")
def released_homes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).parent / "released" / "0.1.0.tar.xz") as archive:
        archive.extractall(folder, filter="tar")
    return folder


@pytest.fixture
def in_released_homes(released_homes, tmp_path, monkeypatch):
    """Works in a copy of all that 0.1.0 stored."""
    monkeypatch.chdir(shutil.copytree(released_homes, tmp_path / "copy"))


@pytest.fixture(scope="session")
def neighbours(tmp_path_factory):
    """Gives the `neighbouring_shops` that are sealed before a day. Tests share them, and only read."""
    with ExitStack() as stack:

        @cache
        def sealed_before(day):
            return list(map(stack.enter_context, neighbouring_shops(tmp_path_factory.mktemp("pair"), day)))

        yield sealed_before
