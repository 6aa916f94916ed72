import pytest

from gateway.answering.waiting import SLEEP


@pytest.fixture(autouse=True)
def waits():
    """The delays of a test's own queries, which it does not sit out. A server's threads do."""
    drawn = []
    before = SLEEP.set(drawn.append)
    yield drawn
    SLEEP.reset(before)
