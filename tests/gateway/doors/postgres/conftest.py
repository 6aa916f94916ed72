import pytest

from tests.support.postgres import open_door
from tests.support.serving import make_visits


@pytest.fixture(scope="session")
def shared_door(tmp_path_factory):
    with make_visits(tmp_path_factory.mktemp("postgres")) as data, open_door(data) as door:
        yield door


@pytest.fixture
def door(shared_door):
    return shared_door.for_new_analyst()


@pytest.fixture
def db(door):
    with door.connect() as connection:
        yield connection
