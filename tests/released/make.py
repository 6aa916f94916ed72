"""Has a release write one of everything that hushql stores, from made-up data, through its own commands.

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/released/make.py tests/released/VERSION

It writes VERSION.tar.xz, which also holds the source files, and VERSION.json with what the release answered.
Each table has three batches. The release ingests two, and leaves the third to the tests.
The keys and tokens in them guard nothing but this data.
"""

import csv
import json
import os
import random
import re
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx

import hushql
from hushql.device import Device

AMPLE = """
budget: {epsilon: 1000000000, delta: 0.01}
query: {epsilon: 100000, delta: 1.0e-9}
"""
SHOP = """
seal: {epsilon: %(seal)s, delta: 1.0e-6}
tables:
  orders:
    unit: buyer
    time: {column: day, chunk: month, from: 2024-01-01, to: 2024-04-30}
    keep_rows: forever
    columns:
      id: integer
      buyer: text
      day: date
      channel: {values: [web, app]}
      city: text
      amount: decimal(8,2)
      stars: {type: integer, min: 1, max: 5}
  lines:
    unit: {via: order_id, references: orders.id}
    keep_rows: forever
    columns: {order_id: integer, item: integer, quantity: integer}
  items: {public: true, columns: {item: integer, kind: text}}
rollups:
  sales:
    noise: %(noise)s
    sql: SELECT channel, COUNT(*), SUM(amount), MEDIAN(stars), COUNT(DISTINCT buyer) FROM orders GROUP BY ALL
  cities:
    noise: %(noise)s
    sql: SELECT city, COUNT(*), MEDIAN(amount) FROM orders GROUP BY ALL
  units:
    noise: %(noise)s
    sql: SELECT kind, SUM(quantity) FROM lines JOIN items USING (item) GROUP BY ALL
"""
CUSTOMERS = """
seal: {epsilon: 100000}
tables:
  customers:
    unit: id
    chunks: 2
    columns:
      id: integer
      age: {type: integer, min: 18, max: 90}
      plan: {values: [basic, plus]}
      spend: {min: 0, max: 300}
      lost: boolean
  census: {public: true}
rollups:
  churn: {sql: "SELECT plan, lost, COUNT(*) FROM customers GROUP BY ALL", bounds: {COUNT(*): 1}}
"""
MODELS = """
models:
  spend: {table: customers, target: spend, features: [age, plan]}
  noisy_spend: {table: customers, target: spend, features: [age, plan], noise: seal}
  lost: {table: customers, family: binomial, target: lost, features: [age, plan]}
"""
WEIGHTS = """
weights:
  everyone: {table: customers, features: [plan], population: census}
"""
FLEET = """
tables:
  usage:
    unit: device
    time: {column: day, chunk: month, from: 2024-01-01, to: 2024-04-30}
    columns: {os: {values: [android, ios]}, minutes: {type: integer, min: 0, max: 100}}
rollups:
  screen_time: {noise: seal, sql: "SELECT os, COUNT(*), SUM(minutes) FROM usage GROUP BY os"}
"""
SALES = (
    "SELECT channel, COUNT(*), SUM(amount) FROM orders WHERE day < DATE '2024-03-01' GROUP BY 1 ORDER BY 1"
)
CHURN = "SELECT AVG(CASE WHEN lost THEN 1 ELSE 0 END) FROM customers"
USAGE = "SELECT os, COUNT(*), SUM(minutes) FROM usage GROUP BY 1 ORDER BY 1"
COMMAND = [sys.executable, "-m", "gateway.cli"]


def run(line, *more):
    return subprocess.run(
        [*COMMAND, *line.split(), *more], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def ask(line, *more):
    return json.loads(run(line, *more, "--format", "json"))


@contextmanager
def serving(line):
    with subprocess.Popen(
        [*COMMAND, *line.split(), "--port", "0"], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+", server.stderr.readline())[0]
        finally:
            server.terminate()
            server.communicate()


def write(name, header, rows):
    with open(f"files/{name}.csv", "w", newline="") as file:
        csv.writer(file).writerows([header.split(), *rows])


def write_files():
    Path("files").mkdir()
    draw = random.Random(0)
    write("items", "item kind", [(item, ["book", "game", "tool"][item % 3]) for item in range(9)])
    write("census", "plan people", [("basic", 3000), ("plus", 1000)])
    for batch, months in enumerate([[1], [2, 3], [4]], 1):
        orders = [
            (
                month * 1000 + n,
                f"b{month * 50 + n % 150}",  # Two thirds of a month's buyers come back in the next.
                f"2024-0{month}-{1 + n % 28:02}",
                draw.choice(["web", "web", "app"]),
                draw.choice(["Oslo", "Bergen", "Tromsø"]),
                "" if n % 17 == 0 else f"{draw.randrange(500, 10_000) / 100:.2f}",
                draw.choice([1, 2, 4, 4, 4, 4, 5]),
            )
            for month in months
            for n in range(300)
        ]
        write(f"orders-{batch}", "id buyer day channel city amount stars", orders)
        lines = [(order[0], draw.randrange(9), draw.randint(1, 3)) for order in orders for _ in range(2)]
        write(f"lines-{batch}", "order_id item quantity", lines)
        customers = []
        for n in range(200):
            age, plus = draw.randint(18, 90), draw.random() < 0.6
            spend = 20 + batch * age / 2 + 40 * plus + draw.randint(0, 20)
            lost = draw.random() < 0.7 - age / 300 - 0.3 * plus
            customers.append((batch * 1000 + n, age, ["basic", "plus"][plus], spend, lost))
        write(f"customers-{batch}", "id age plan spend lost", customers)


def init(home, policy):
    Path(f"files/{home}.yaml").write_text(AMPLE + policy)
    run(f"init {home} --policy files/{home}.yaml")


def make_shop(home, noise, seal):
    """January and February are sealed in a run each, and March stays open. Without `seal`, all of it does."""
    init(home, SHOP % {"noise": noise, "seal": seal or 100_000})
    run(f"ingest {home} items=files/items.csv")
    for batch in (1, 2):
        run(f"ingest {home} orders=files/orders-{batch}.csv lines=files/lines-{batch}.csv")
        if seal:
            run(f"seal {home} --before 2024-0{batch + 1}-01")
    return ask(f"query {home}", SALES)


def make_customers(home, policy):
    init(home, CUSTOMERS + policy)
    run(f"ingest {home} customers=files/customers-1.csv census=files/census.csv")
    run(f"ingest {home} customers=files/customers-2.csv")


def make_ledger():
    """In the HOME `models`. One charge and one revocation come after the backup."""
    tokens = {name: run(f"analyst add models {name} --epsilon 10").strip() for name in ("ann", "bob")}
    request = {"json": {"sql": CHURN, "epsilon": 0.25}, "trust_env": False}
    request["headers"] = {"Authorization": f"Bearer {tokens['ann']}", "Idempotency-Key": "first"}
    with serving("serve models") as url, hushql.connect(url, tokens["ann"], epsilon=1) as db:
        httpx.post(f"{url}/v1/query", **request).raise_for_status()
        for stored in (False, True):
            rows = [{"age": 30, "plan": "plus"}]
            assert (
                db.query(CHURN).cached
                == db.fit_model("spend").cached
                == db.vote("lost", rows).cached
                == stored
            )
        run("backup models models.tar")
        db.query(CHURN, epsilon=0.5)
    run("analyst revoke models bob")
    return tokens


def make_round():
    """Device n reports 10 n minutes in January, on ios if n is odd. Only the state of the first is kept."""
    init("fleet", FLEET)
    with serving("partner serve partner --epsilon 250000 --min-batch 1") as partner:
        key = ask("partner status partner")["public_key"]
        os.environ["HUSHQL_PARTNER_TOKEN"] = Path("partner/leader-token").read_text()
        run(f"round pair fleet {partner} --partner-key {key}")
        tokens = run("device enrol fleet --count 5").split()[1::2]
        run("round open fleet screen_time --period 2024-01-01 --epsilon 100000 --min-batch 1")
        with serving("serve fleet") as url:
            for n, token in enumerate(tokens, 1):
                terms = {
                    "partner_key": key,
                    "epsilon": 200_000,
                    "tables": {"usage": ["day", "os", "minutes"]},
                }
                row = {"day": "2024-01-02", "os": ["android", "ios"][n % 2], "minutes": 10 * n}
                with Device(url, token, state=f"device-{n}.sqlite", pad_seconds=0, **terms) as device:
                    device.contribute({"usage": [row]})
                if n > 1:
                    Path(f"device-{n}.sqlite").unlink()
        run("round close fleet screen_time")
    return {"partner_key": key, "device_token": tokens[0], "answer": ask("query fleet", USAGE)}


def make():
    write_files()
    kept = {
        "open": make_shop("open", "query", None),
        "exact": make_shop("exact", "query", 100_000),
        "noisy": make_shop("noisy", "seal", 100_000),
        "very_noisy": make_shop("very_noisy", "seal", 20),
    }
    make_customers("models", MODELS)
    kept["tokens"] = make_ledger()
    kept["predictions"] = {}
    for name, options in {"pooled": "--exact", "vote": "--exact --method vote", "private": ""}.items():
        run(f"model fit models lost --out {name}.json {options}")
        kept["predictions"][name] = run(f"model predict {name}.json files/customers-3.csv").splitlines()[:9]

    make_customers("weights", WEIGHTS)
    run("weights fit weights everyone")
    kept["weights"] = ask("weights report weights everyone --drift")
    kept["weighted"] = ask("query weights --weights everyone", CHURN)

    kept["round"] = make_round()
    run("sketch key --out shared.key")
    run("sketch build files/orders-2.csv --column buyer --epsilon 30 --key shared.key --out buyers.sketch")
    kept["sketch"] = ask("sketch estimate buyers.sketch")
    homes = [catalog.parent.name for catalog in sorted(Path().glob("*/catalog.sqlite"))]
    return kept | {"budgets": {home: ask(f"status {home}")["budget"] for home in homes}}


def anonymous(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    stem = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        assert run("--version").split() == ["hushql", stem.name], "PYTHONPATH leads to another release."
        Path(f"{stem}.json").write_text(json.dumps(make(), indent=1) + "\n")
        with tarfile.open(f"{stem}.tar.xz", "w:xz", preset=9) as archive:
            for entry in sorted(Path().iterdir()):
                archive.add(entry, filter=anonymous)
