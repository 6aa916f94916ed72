"""The console where money and mistakes are involved."""

import itertools
import json
import os
import re
import subprocess
from datetime import date
from unittest.mock import patch

import pytest
from playwright.sync_api import expect

from gateway.answering.quotes.query import QueryQuote
from gateway.doors.http.app import create_app
from tests.support.browser import chromium
from tests.support.cli import hushql
from tests.support.console import console_in
from tests.support.datasets import make_dataset
from tests.support.serving import serving_app

pytestmark = pytest.mark.thorough

POLICY = """
budget: {epsilon: 10000, delta: 0.01}
query: {epsilon: 1, delta: 1.0e-6}
seal: {epsilon: 100}
tables:
  visits: {unit: pid, keep_rows: forever, columns: {pid: integer, seconds: double}}
  sales:
    unit: pid
    time: {column: day, chunk: month, from: 2024-01-01, to: 2024-12-31}
    columns:
      day: date
      amount: double
      channel: {values: [web, store]}
      plan: {values: [small, large]}
rollups:
  takings: {sql: "SELECT channel, SUM(amount), COUNT(DISTINCT pid) FROM sales GROUP BY ALL"}
  plans: {sql: "SELECT plan, COUNT(*) FROM sales GROUP BY ALL"}
"""
VISITS = "SELECT COUNT(*) FROM visits"
BY_CHANNEL = "SELECT channel, COUNT(*) FROM sales GROUP BY 1"
_newcomers = itertools.count(10**6)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    sales = [
        {"pid": p, "day": date(2024, month, 5), "amount": 7.5, "channel": ("web", "store")[p % 2]}
        | {"plan": "small" if p % 3 else "large"}
        for p in range(1500)
        for month in (1, 2, 3)
        if p % 4 >= month - 1 or p % 5 == month
    ]
    with make_dataset(tmp_path_factory.mktemp("surprises"), POLICY) as data:
        data.ingest(visits=[{"pid": pid, "seconds": 100 + pid / 7} for pid in range(3000)])
        data.ingest(date(2024, 1, 1), date(2024, 3, 31), sales=sales)
        with serving_app(create_app(data)) as url:
            yield data, url


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def console(browser, gateway):
    with console_in(browser, *gateway) as opened:
        opened.sign_in()
        yield opened


def test_history_restores_every_option_and_a_reload_keeps_them(console):
    page = console.page
    page.fill("#epsilon", "0.1")
    page.fill("#delta", "1e-8")
    page.select_option("#mechanism", "gaussian")
    page.reload()
    expect(page.locator("#epsilon")).to_have_value("0.1")
    console.run(VISITS)
    console.shows("#summary", "cost ε 0.1, δ 1e-8 · gaussian")

    page.evaluate("sessionStorage.removeItem('hushql.query')")
    page.reload()
    expect(page.locator("#mechanism")).to_have_value("auto")
    page.click("#history button")
    expect(page.locator("#mechanism")).to_have_value("gaussian")
    console.run()
    console.shows("#summary", "free")
    assert float(console.spent) == 0.1


def test_a_price_that_rose_after_the_preview_is_asked_for_first(console):
    console.run(VISITS)
    console.shows("#forecast", "Free")
    console.data.ingest(visits=[{"pid": next(_newcomers), "seconds": 1.0}])
    with console.page.expect_request(lambda asked: "idempotency-key" in asked.headers) as sent:
        console.run()
    console.shows("#problem", "Nothing was charged")
    console.shows("#forecast", "Costs ε 1")
    assert (json.loads(sent.value.post_data)["max_cost"], console.spent) == (0, 1)
    console.run()
    console.shows("#budget", "ε 8 left")
    expect(console.page.locator("#problem")).to_be_empty()


def test_a_filter_that_cannot_match_is_free_and_mended_by_a_click(console):
    console.run("SELECT COUNT(*) FROM sales WHERE day >= DATE '2025-01-01'")
    console.shows("#problem", "2024-01-01 to 2024-03-31")
    console.page.fill("#sql", "SELECT COUNT(*) FROM sales WHERE channel = 'Web'")
    expect(console.page.locator("#problem")).to_be_empty()
    console.shows("#forecast", "Did you mean 'web'?")
    console.click("Ask for 'web'")
    expect(console.page.locator("#sql")).to_have_value("SELECT COUNT(*) FROM sales WHERE channel = 'web'")
    console.shows("#forecast", "Costs")
    assert console.spent == 0


def test_a_refusal_offers_what_works_and_takes_a_request(console):
    sql = "SELECT channel, COUNT(*) FROM sales WHERE amount > 20 GROUP BY 1"
    console.page.fill("#sql", sql)
    console.click("Ask the owner")
    console.shows("#forecast", "The owner has your request")
    console.data.ask("SELECT 1")
    with pytest.raises(Exception, match="no rollup covers"):
        console.data.ask("SELECT MEDIAN(amount) FROM sales")
    advice = hushql("advise", console.data.path, "--missing").out.splitlines()
    assert advice[1] == f"  # {sql} (requested by {console.analyst})"
    console.click("Without amount > 20")
    expect(console.page.locator("#sql")).to_have_value(BY_CHANNEL)


def test_a_modelled_answer_is_one_click_away_and_looks_different(console):
    console.page.fill("#sql", "SELECT channel, plan, COUNT(*) FROM sales GROUP BY ALL")
    console.click("Model it")
    console.run()
    expect(console.page.locator("#modelled")).to_be_visible()
    expect(console.page.locator("#table .value").first).to_contain_text("≈")
    expect(console.page.locator("#table .value").first).to_have_css("font-style", "italic")


def test_the_draft_outlives_its_token(console):
    console.page.fill("#sql", VISITS)
    console.click("Sign out")
    console.data.ledger.revoke(console.analyst)
    console.token = console.data.ledger.add_analyst(console.analyst, 10)
    console.enter_token()
    expect(console.page.locator("#sql")).to_have_value(VISITS)


def test_a_gateway_that_dies_after_the_charge(console):
    """It is down until the page gives up, and has kept no reply when it is back."""
    page, ledger, down = console.page, console.data.ledger, []

    def die(route):
        if "idempotency-key" not in route.request.headers and not down:
            return route.continue_()
        if not down:
            with patch.object(QueryQuote, "run", side_effect=OSError), _only_first(ledger, "record_reply"):
                down.append(route.fetch().status)
        return route.abort()

    page.fill("#sql", BY_CHANNEL)
    console.shows("#forecast", "Costs ε 1")
    page.route("**/v1/**", die)
    console.run()
    console.shows("#problem", "may have been charged")
    page.unroute_all(behavior="ignoreErrors")
    console.run()
    console.shows("#problem", "charged ε 1 for this query")
    assert console.spent == 1


def _only_first(target, name):
    real, calls = getattr(type(target), name), itertools.count()
    return patch.object(type(target), name, lambda *given: None if next(calls) else real(*given))


def test_an_edit_marks_the_answer_as_old_and_the_budget_follows_other_clients(console):
    console.run(VISITS)
    expect(console.page.locator("#old")).to_be_hidden()
    console.page.fill("#sql", BY_CHANNEL)
    console.shows("#old", f"old answer, to {VISITS}")
    console.data.ask(BY_CHANNEL, console.analyst, epsilon=0.5)
    console.shows("#budget", "ε 8.5 left")


def test_accuracy_comes_first_and_an_answer_can_be_sharpened(console):
    page = console.page
    console.shows("#glossary", "Epsilon (ε) is")
    page.fill("#epsilon", "0.2")
    console.run(BY_CHANNEL)
    console.click(re.compile(r"Sharpen, for ε 0\.3\d* more"))
    expect(page.locator("#epsilon")).to_have_value("0.4")
    console.shows("#summary", "cost ε 0.3")
    page.fill("#epsilon", "3")
    console.click("±1%")
    console.shows("#forecast", "Costs up to")
    before = console.spent
    console.click("Show it, free")
    console.shows("#summary", "free")
    assert console.spent == before < 0.6


def test_an_example_far_down_brings_the_editor_into_view(console):
    page = console.page
    page.set_viewport_size({"width": 360, "height": 500})
    console.shows("#tables", "Sealed, 2024-01-01 to 2024-03-31")
    console.shows("#tables", "channel, plan, day by month")
    console.click("Start from its query")
    expect(page.locator("#sql")).to_be_in_viewport()


def test_digits_follow_the_interval_and_cohorts_are_a_heat_map(console):
    console.run("SELECT MEDIAN(seconds), SUM(seconds) FROM visits")
    median, total = console.page.locator("#table .value").all_text_contents()
    assert re.fullmatch(r"\d+(\.\d\d?)?", median) and total.endswith("0")
    console.run(
        "WITH firsts AS (SELECT pid, MIN(DATE_TRUNC('month', day)) AS cohort FROM sales GROUP BY 1) "
        "SELECT cohort, DATE_TRUNC('month', day) AS month, COUNT(DISTINCT pid) "
        "FROM sales JOIN firsts USING (pid) GROUP BY ALL"
    )
    console.shows("#caption", "A row for each cohort")
    assert console.page.locator("#chart .heat").count() >= 3


def test_every_curl_example_runs(console):
    console.page.goto(f"{console.url}/docs")
    console.shows("main", "curl")
    examples = [each for each in console.page.locator("pre").all_text_contents() if each.startswith("curl")]
    environment = {"PATH": os.environ["PATH"], "HUSHQL_TOKEN": console.token}
    assert len(examples) >= 5
    for example in examples:
        done = subprocess.run(["sh", "-c", example], env=environment, capture_output=True, check=True)
        assert "error" not in json.loads(done.stdout)
    assert console.spent == 0
