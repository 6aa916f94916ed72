import pytest

from mechanisms import bounds


@pytest.fixture(scope="module", autouse=True)
def tight_bounds():
    """Even at a huge epsilon a bound overshoots now and then, and sampling intervals widen with it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bounds, "_CLIMB_COST", 100.0)
        yield
