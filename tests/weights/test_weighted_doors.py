"""Weights over HTTP, and by the command line."""

import runpy

import pytest

import hushql
from gateway.doors.http.app import create_app
from gateway.doors.http.models import Answer
from tests.support import made_up
from tests.support.browser import chromium
from tests.support.cli import ROOT
from tests.support.opt_in import opt_in
from tests.support.serving import serving_app

RATE = "SELECT AVG(left_us) AS rate FROM users"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with opt_in(tmp_path_factory.mktemp("served")) as data, serving_app(create_app(data)) as url:
        yield url, data.ledger.add_analyst("analyst", 10**7)


def test_the_client_asks_with_weights(served):
    with hushql.connect(served[0], token=served[1]) as connection:
        assert [(each["name"], each["version"]) for each in connection.schema()["weights"]] == [
            ("everyone", 1)
        ]
        answer = connection.query(RATE, weights="everyone", gamma=2)
    assert answer.rows == [[pytest.approx(0.4, abs=0.001)]] and answer.weights["gamma"] == 2
    assert Answer.model_validate(answer.to_json()).model_fields_set == set(answer.to_json())


def test_the_console_offers_fitted_weights(served):
    with chromium() as browser:
        page = browser.new_page()
        page.goto(served[0])
        page.fill("#token", served[1])
        page.press("#token", "Enter")
        page.select_option("#weights", "everyone")
        page.fill("#gamma", "2")
        page.fill("#sql", RATE)
        page.click("#run")
        page.wait_for_selector("#notes :text('factor of 2: rate 0.')")


def test_weighted_churn_is_far_closer_to_everyones(tmp_path, capsys):
    made_up.subscribers(7000).to_csv(file := tmp_path / "subscribers.csv", index=False)
    runpy.run_path(str(ROOT / "benchmarks/debiasing.py"))["telco_through_cli"](file)
    plain, weighted = (float(line.split()[2][:-1]) for line in capsys.readouterr().out.splitlines()[1:])
    assert plain < -14 and abs(weighted) < 10  # Room for Laplace tails; it is mostly under 2.
