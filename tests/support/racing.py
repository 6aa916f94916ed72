"""Clients of two servers, and commands on HOME itself, race for the last of one budget."""

import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import hushql
from tests.support.datasets import make_dataset
from tests.support.forking import Command, forked_server, starting_gate

_COUNT = "SELECT COUNT(*) FROM visits"
_POLICY = """
budget: {epsilon: 10}
tables:
  visits: {unit: pid, keep_rows: forever}
"""
_COST = Decimal("0.1")


def race(folder, clients, commands, left):
    """Checks the ledger, and returns how many answers the servers and the commands gave.

    `left` answers remain. The analysts' budgets add up to more than that, and one of them is down to two.
    """
    with make_dataset(folder, _POLICY, visits=[{"pid": pid} for pid in range(200)]) as data:
        tokens = [data.ledger.add_analyst(f"racer{n}", 10 if n else 2 * _COST) for n in range(4)]
        data.ask(_COUNT, epsilon=10 - left * _COST)
        gate = starting_gate()
        words = ["query", data.path, _COUNT, "--epsilon", _COST, "--fresh", "--format", "json"]
        with forked_server(data.path) as one, forked_server(data.path) as other:

            def ask(number):
                answers = 0
                with hushql.connect((one, other)[number % 2].url, tokens[number // 2 % 4], retries=0) as db:
                    gate.wait()
                    try:
                        while True:
                            answers += len(db.query(_COUNT, epsilon=float(_COST), fresh=True).rows)
                    except hushql.BudgetExhausted:
                        return answers

            waiting = [Command(*words, gate=gate) for _ in range(commands)]
            with ThreadPoolExecutor(clients) as pool:
                asked = [pool.submit(ask, number) for number in range(clients)]
                gate.set()
                served = sum(each.result() for each in asked)
        finished = [command.finish() for command in waiting]
        assert all(command.status in (0, 3) for command in finished), [each.text for each in finished]
        printed = sum(len(json.loads(command.text)["rows"]) for command in finished if command.status == 0)
        entries = list(data.ledger.export())
        assert served + printed == left == len(entries) - 1
        assert data.spent()["epsilon"] == sum(Decimal(entry["epsilon"]) for entry in entries) == 10
        assert data.spent("racer0")["epsilon"] <= 2 * _COST
    return served, printed
