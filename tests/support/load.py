"""Mixed queries through both doors of a server, while other processes ingest, seal and erase."""

import itertools
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from pathlib import Path

import httpx
import psycopg

from tests.support.datasets import make_dataset
from tests.support.forking import done, forked_server

_FIRST = date(2024, 1, 1)
_OPEN_DAYS = 4
_POLICY = """
budget: {epsilon: 1000000, delta: 0.5}
tables:
  orders:
    unit: pid
    time: {column: day, chunk: day, from: 2024-01-01, to: 2024-12-31}
    keep_rows: forever
    columns: {pid: integer, total: integer, shop: integer, channel: {type: text, values: [web, store]}}
  shops: {public: true, columns: {id: integer, region: text}}
rollups:
  sales:
    sql: SELECT channel, shop, COUNT(*), SUM(total), COUNT(DISTINCT pid) FROM orders GROUP BY ALL
"""
_ANSWERED = (
    "SELECT COUNT(*) FROM orders",
    "SELECT channel, SUM(total) + {n} FROM orders GROUP BY 1",
    "SELECT shop, AVG(total) FROM orders WHERE shop <> {n} GROUP BY 1",
    "SELECT region, COUNT(*) FROM orders JOIN shops ON shop = id WHERE id <> {n} GROUP BY 1",
    "SELECT day, COUNT(DISTINCT pid) FROM orders WHERE channel = 'web' GROUP BY 1",
    "SELECT MEDIAN(total) FROM orders WHERE day >= DATE '{open}' AND total <> {n}",
    "SELECT region, COUNT(*) + {n} FROM shops GROUP BY 1",
)
_REFUSED = ("SELECT pid, {n} FROM orders", "SELECT {n} FROM WHERE")


class Load:
    """After `run`: `outcomes` by door and status, the server's `memory` in MB over time, and `batches`."""

    def __init__(self, folder, think, between_batches):
        self._folder, self._think, self._between = folder, think, between_batches
        self._home, self._stop = folder / "home", threading.Event()
        self.outcomes, self.memory, self.batches = Counter(), [], 0

    def run(self, seconds):
        shops = [{"id": n, "region": f"r{n % 3}"} for n in range(12)]
        with make_dataset(self._folder, _POLICY, shops=shops) as data:
            tokens = [data.ledger.add_analyst(f"a{n}", 300_000) for n in range(3)]
        self._ingest()
        with forked_server(self._home, "--pg-port", 0) as server, ThreadPoolExecutor() as pool:
            postgres = server.address().replace("//", f"//a2:{tokens[2]}@") + "/hushql"
            clients = [pool.submit(self._over_http, server.url, token) for token in tokens[:2]]
            clients += [pool.submit(self._over_postgres, postgres), pool.submit(self._keep_writing)]
            try:
                for _ in range(100):
                    self._stop.wait(seconds / 100)
                    pages = int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[1])
                    self.memory.append(pages * 4096 / 10**6)
            finally:
                self._stop.set()
            for client in clients:
                self.outcomes.update(client.result())
            server.process.terminate()
            assert (server.finish().status, server.text) == (0, ""), server.text
        return self

    def _queries(self):
        """Each with whether it must be answered."""
        for sql in itertools.cycle(random.sample(_ANSWERED + _REFUSED, len(_ANSWERED + _REFUSED))):
            newest = _FIRST + timedelta(self.batches - 1)
            yield sql.format(n=random.randrange(10**6), open=newest), sql in _ANSWERED
            if self._stop.wait(self._think):
                return

    def _over_http(self, url, token):
        seen = Counter()
        with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=300) as client:
            for sql, answered in self._queries():
                fields = {"sql": sql, "fresh": random.random() < 0.3, "dry_run": random.random() < 0.1}
                reply = client.post("/v1/query", json=fields)
                assert reply.status_code == (200 if answered else 400), (sql, reply.text)
                other = client.get(random.choice(("/v1/budget", "/v1/schema", "/v1/history")))
                assert other.is_success, other.text
                seen.update([f"HTTP {reply.status_code}", "HTTP other routes"])
        return seen

    def _over_postgres(self, url):
        seen = Counter()
        with psycopg.connect(url, autocommit=True) as db:
            for sql, answered in self._queries():
                try:
                    db.execute(sql).fetchall()
                    seen["Postgres answered"] += 1
                except psycopg.Error as error:
                    assert not answered and error.sqlstate in ("0A000", "42601"), (sql, error)
                    seen["Postgres refused"] += 1
        return seen

    def _keep_writing(self):
        while not self._stop.wait(self._between):
            self._ingest()
            if self.batches % _OPEN_DAYS == 0:
                done("seal", self._home, "--before", _FIRST + timedelta(self.batches - 2))
                done("erase", self._home, str(random.randrange(2000)))

    def _ingest(self):
        day, file = _FIRST + timedelta(self.batches), self._folder / "batch.csv"
        rows = (
            f"{random.randrange(2000)},{day},{random.randrange(99)},{n % 12},{('web', 'store')[n % 5 > 2]}\n"
            for n in range(2000)
        )
        file.write_text("pid,day,total,shop,channel\n" + "".join(rows))
        done("ingest", self._home, f"orders={file}", "--from", day, "--to", day)
        self.batches += 1
