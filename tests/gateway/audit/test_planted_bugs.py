"""The audit catches bugs. That it finds none in the product is a step of .ci/run."""

import json
from unittest.mock import patch

import pytest

from gateway.cli.app import invoke
from policy.errors import BadInput
from tests.support import planted

# Those that a miss by chance is out of the question for. benchmarks/planted_bugs.py has all.
SURELY_CAUGHT = (
    planted.no_clipping,
    planted.no_threshold,
    planted.fan_out_ignored,
    planted.sensitivity_of_one_run,
    planted.a_cast_that_raises,
    planted.new_noise_for_free,
    planted.a_top_up_forgets_the_bound,
    planted.centres_from_the_exact_rows,
    planted.sketches_not_flipped,
    planted.sketches_in_spite_of_the_policy,
)


_LEFT_OUT = ("averaging overlapping answers", "colluding analysts")


@pytest.mark.parametrize(
    "bug",
    [bug for bug in planted.BUGS if bug.patch in SURELY_CAUGHT and bug.attack not in _LEFT_OUT],
    ids=str,
)
def test_a_planted_bug_is_caught(bug):
    assert bug.finding(effort=2).leaks


def test_half_the_noise_is_caught():
    assert planted.Bug(planted.half_the_noise, "one row", "noisy").finding(effort=3).leaks


def test_a_leak_fails_the_command(capsys):
    with planted.no_threshold():
        assert invoke(["audit", "--quick", "--only", "a key of one"]) == 1
    shown = capsys.readouterr()
    assert shown.out.count("LEAK") == 5 and "5 of 6 attacks" in shown.err


def test_the_product_passes_an_attack_that_has_power(capsys):
    assert invoke(["audit", "--quick", "--only", "one row", "--format", "json"]) == 0
    attacks = json.loads(capsys.readouterr().out)["attacks"]
    assert [attack["chunks"] for attack in attacks] == ["open", "sealed", "exact", "noisy"]
    assert all(attack["lower_bound"] <= attack["claimed_epsilon"] == 1 for attack in attacks)
    # On open rows the bound is drawn, and a high one would blunt the attack.
    assert all(attack["lower_bound"] > 0.25 for attack in attacks[1:])


def test_no_noise_at_rest_is_caught():
    assert planted.Bug(planted.no_noise_at_rest, "HOME: a lone amount", "sealed").finding().leaks


def test_a_control_beats_the_claim_that_the_default_keeps(capsys):
    assert invoke(["audit", "--quick", "--only", "a lone amount", "--format", "json"]) == 0
    default, control = json.loads(capsys.readouterr().out)["attacks"]
    assert (default["control"], control["control"]) == (False, True)
    assert default["lower_bound"] <= default["claimed_rho"] == 2.5 < control["lower_bound"]


def test_a_blind_control_fails_the_command(capsys):
    with patch("gateway.audit.loot.person_sql", lambda key, text: f"hash({text})"):
        assert invoke(["audit", "--quick", "--only", "every dimension"]) == 1
    assert "BLIND" in capsys.readouterr().out


def test_an_unknown_attack_is_refused():
    with pytest.raises(BadInput) as refusal:
        invoke(["audit", "--only", "outlyer"])
    assert refusal.value.hint == "Did you mean outlier?"
