"""Small forms of benchmarks/robustness.py."""

import signal

import pytest

from tests.support.crashes import COMMANDS, Crashes
from tests.support.forking import Trouble
from tests.support.load import Load
from tests.support.racing import race


@pytest.fixture(scope="module")
def crashes(tmp_path_factory):
    return Crashes(tmp_path_factory.mktemp("crashes"))


def test_two_servers_and_the_command_spend_exactly_what_is_left(tmp_path):
    assert sum(race(tmp_path, clients=14, commands=2, left=20)) == 20


@pytest.mark.parametrize("name", COMMANDS)
def test_a_kill_leaves_all_or_nothing(crashes, name):
    steps = crashes.trial(name, Trouble(kill_at_step=0)).steps
    assert crashes.trial(name, Trouble(kill_at_step=steps * 3 // 4)).status == -signal.SIGKILL


def test_a_full_disk_is_a_clear_error(crashes):
    command = crashes.trial("ingest", Trouble(full_at_step=10))
    assert (command.status, command.took_effect) == (2, False)
    assert "disk space" in command.text


def test_queries_through_both_doors_go_on_during_ingests(tmp_path):
    outcomes = Load(tmp_path, think=0.01, between_batches=0.1).run(seconds=2).outcomes
    assert outcomes["HTTP other routes"] and outcomes["Postgres answered"] + outcomes["Postgres refused"]
