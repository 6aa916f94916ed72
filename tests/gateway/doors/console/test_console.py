import csv
import io
import re
from datetime import date

import httpx
import pytest
from playwright.sync_api import expect

from gateway.doors.http.app import create_app
from gateway.doors.terminal.answers import csv_cell
from tests.support.browser import chromium
from tests.support.console import console_in
from tests.support.datasets import make_dataset
from tests.support.serving import serving_app

KEYS = [
    "<script>alert(1)</script>",
    "<img src=x onerror=alert(1)>",
    "=1+1",
    "@SUM(A1)",
    'a,"b";=2',
    "é\u202ex",
]
BY_KEY = "SELECT page, COUNT(*) AS n FROM visits GROUP BY page ORDER BY page"
POLICY = """
dataset: site
budget: {epsilon: 10000, delta: 0.01}
query: {epsilon: 2, delta: 1.0e-6}
tables:
  visits:
    unit: pid
    keep_rows: forever
    columns: {pid: integer, page: text}
  sales:
    unit: pid
    time: {column: day, chunk: month, from: 2024-01-01, to: 2024-03-31}
    columns: {pid: integer, day: date, amount: integer, shop: {type: text, values: ["<b>north</b>", south]}}
rollups:
  takings:
    sql: SELECT shop, SUM(amount) FROM sales GROUP BY ALL
"""


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    visits = [{"pid": pid, "page": KEYS[pid % len(KEYS)]} for pid in range(3000)]
    sales = [{"pid": p, "day": date(2024, 1 + p % 3, 5), "amount": 7, "shop": "south"} for p in range(900)]
    folder = tmp_path_factory.mktemp("console")
    with (
        make_dataset(folder, POLICY, visits=visits, sales=sales) as data,
        serving_app(create_app(data)) as url,
    ):
        yield data, url


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def console(browser, gateway):
    with console_in(browser, *gateway) as opened:
        yield opened


def test_from_token_to_csv_by_keyboard_with_hostile_keys(console):
    page = console.page
    console.sign_in()
    page.keyboard.press("Control+a")
    page.keyboard.insert_text(BY_KEY)
    console.shows("#forecast", "Costs ε 2, δ 1e-6")
    console.shows("#forecast", "the most one person may add")
    console.tab_to("#epsilon")
    page.keyboard.type("3\n")
    console.shows("#forecast", "leaves about ε 7")
    assert console.spent == 0

    page.keyboard.press("Control+Enter")
    console.shows("#budget", "ε 7 left")
    console.shows("#forecast", "this answer is stored")
    console.shows("#notes", "missing")
    stored = console.data.ask(BY_KEY, console.analyst, epsilon=3)
    keys = page.locator("#table td:first-child").all_text_contents()
    assert keys == [key.replace("\u202e", "\\u202e") for key in sorted(KEYS)]
    values, margins = (
        [int(re.sub(r"\D", "", cell)) for cell in page.locator(f"#table {kind}").all_text_contents()]
        for kind in (".value", ".margin")
    )
    for value, margin, (_, (low, high)) in zip(values, margins, stored["intervals"], strict=True):
        assert value - margin <= low <= value <= high <= value + margin <= high + 1.2 * (high - low) + 2
    assert page.locator("#chart .interval").count() == len(KEYS)
    assert page.locator("main :is(script, img, b)").count() == 0

    console.tab_to("#download")
    with page.expect_download() as download:
        page.keyboard.press("Enter")
    header, *rows = csv.reader(io.StringIO(download.value.path().read_text("utf-8-sig")))
    assert header == ["page", "n", "n_low", "n_high"]
    assert [row[0] for row in rows] == [csv_cell(key) for key in sorted(KEYS)]
    assert {"'=1+1", 'a,"b";\'=2'} <= {row[0] for row in rows}
    assert [list(map(int, row[2:])) for row in rows] == [row[1] for row in stored["intervals"]]

    page.fill("#epsilon", "")
    page.fill("#sql", "")
    console.tab_to("#history button")
    page.keyboard.press("Enter")
    expect(page.locator("#sql")).to_have_value(BY_KEY)
    expect(page.locator("#epsilon")).to_have_value("3")
    assert console.spent == 3


def test_a_rollup_over_time_on_a_narrow_dark_screen(console):
    page = console.page
    page.set_viewport_size({"width": 340, "height": 700})
    page.emulate_media(color_scheme="dark")
    console.sign_in()
    for fact in ("COUNT(*), SUM(amount), AVG(amount)", "shop, day by month", "2024-01-01 to 2024-03-01"):
        console.shows("#rollups", fact)
    console.shows("#forecast .expected", "SUM(amount) ± ")
    console.run("SELECT date_trunc('month', day) AS month, shop, AVG(amount) FROM sales GROUP BY ALL")
    assert sorted(page.locator("#legend li").all_text_contents())[-1] == "south"
    assert page.locator("#chart .interval").count() >= 3
    assert "NaN" not in page.inner_html("#chart")
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(14, 20, 25)"


def test_refusals_cost_nothing_and_exact_keys_keep_their_digits(console):
    page = console.page
    console.sign_in()
    console.run('SELECT "<img src=x>" FROM visits')
    console.shows("#problem", "<img src=x>")
    page.fill("#epsilon", "11")
    console.run(BY_KEY)
    console.shows("#forecast", "more than you have left")
    expect(page.locator("#answer")).to_be_hidden()
    console.run("SELECT 9007199254740993 AS id, NULL AS nothing")
    expect(page.locator("#table td")).to_have_text(["9007199254740993", "NULL"])
    expect(page.locator("#problem")).to_be_empty()
    assert console.spent == 0


def test_a_lost_reply_is_paid_for_once(console):
    page, lost = console.page, []

    def lose_the_first(route):
        if lost or "idempotency-key" not in route.request.headers:
            return route.continue_()
        lost.append(route.fetch().status)
        return route.abort()

    console.sign_in()
    page.route("**/v1/query", lose_the_first)
    page.check("#fresh")
    console.run(BY_KEY)
    console.shows("#summary", "cost ε 2")
    expect(page.locator("#fresh")).not_to_be_checked()
    assert (lost, console.spent) == ([200], 2)
    page.unroute_all(behavior="ignoreErrors")


def test_tokens_that_are_wrong_kept_revoked_and_forgotten(console):
    page = console.page
    page.goto(console.url)
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    console.shows("#sign-in-problem", "token")
    console.sign_in()
    page.fill("#sql", BY_KEY)
    page.reload()
    expect(page.locator("#sql")).to_have_value(BY_KEY)
    console.data.ledger.revoke(console.analyst)
    page.evaluate("document.getElementById('query').requestSubmit()")
    expect(page.get_by_label("Token")).to_be_focused()
    assert console.token not in page.evaluate("JSON.stringify([sessionStorage, localStorage, location])")


def test_the_reference_needs_nothing_from_outside(console):
    console.page.goto(f"{console.url}/docs")
    for text in ("POST /v1/query", "Idempotency-Key", "half_width"):
        console.shows("main", text)


def test_only_the_static_files_are_served_and_under_a_strict_policy(gateway):
    with httpx.Client(base_url=gateway[1], trust_env=False) as client:
        for path in ("/", "/docs", "/console/main.js"):
            policy = client.get(path).raise_for_status().headers["content-security-policy"]
            assert "default-src 'none'" in policy and "unsafe" not in policy
        for path in ("/console/routes.py", "/console/..%2Froutes.py"):
            assert client.get(path).json()["error"]["code"] == "not_found"


def test_a_dry_run_forecasts_the_noise(gateway):
    data, _ = gateway
    people = data.ask("SELECT COUNT(DISTINCT pid) FROM visits", dry_run=True, mechanism="laplace")["forecast"]
    assert (people["stored"], people["affordable"]) == (False, True)
    assert [(n["bound"], n["half_width"]) for n in people["noise"]] == [
        (1, pytest.approx(2.9957 / 2 / 0.96, 1e-3))
    ]
    [rows] = data.ask("SELECT COUNT(*) FROM visits", dry_run=True, mechanism="laplace")["forecast"]["noise"]
    assert rows["bound"] is rows["half_width"] is None
    assert rows["half_width_per_bound"] == pytest.approx(2.9957 / 1.6 / 0.96, 1e-3)


def test_a_page_without_tls_sends_the_token_only_after_a_tick(console):
    page, sent = console.page, []
    page.add_init_script("Object.defineProperty(window, 'isSecureContext', {value: false})")
    page.on("request", lambda request: sent.append(request.headers.get("authorization")))
    page.goto(console.url)
    page.locator("#token").fill(console.token)
    page.keyboard.press("Enter")
    expect(page.get_by_label("Send it anyway")).to_be_focused()
    assert not any(sent)
    page.keyboard.press("Space")
    page.get_by_role("button", name="Sign in").click()
    expect(page.locator("#sql")).to_be_focused()


def test_error_and_max_cost_show_their_defaults_and_reach_the_query(console):
    console.data.ledger.revoke(console.analyst)
    console.token = console.data.ledger.add_analyst(console.analyst, 10, max_cost=0)
    console.sign_in()
    expect(console.page.get_by_label("Max cost")).to_have_attribute("placeholder", "0")
    console.shows("#forecast", "more than its max cost")
    console.page.get_by_label("Max cost").fill("2")
    console.page.get_by_label("Error").fill("90%")
    console.shows("#forecast", "Costs up to ε 2")
    console.run("SELECT SUM(amount) FROM sales")
    console.shows("#notes", "error of 0.9")
    assert 0 < console.spent <= 2
