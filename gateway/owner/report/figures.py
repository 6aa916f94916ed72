"""The report's facts, as JSON.

Privacy: they are what analysts could know too, and who spent what. Ids, SQL, the names and sizes of files,
and tombstones are left out, and no stored row or cell is read.
"""

import math
from collections import Counter, defaultdict
from statistics import NormalDist
from typing import Any

import hushql
from chunks.store.catalog import UNRECORDED, Contents, Removal
from chunks.store.home import LEDGER, Home
from chunks.store.recovery import QUARANTINE, files_in
from gateway.answering.results.json_values import json_spend, json_value
from gateway.ledger import Ledger
from gateway.owner.check import damage_to_ledger
from gateway.owner.report.spending import ROUNDS, Charges, Spending, spending_of
from gateway.owner.status import next_seal, status
from policy.errors import Damaged
from policy.model import Policy
from rewriter.facts import Run

Json = dict[str, Any]

OUTSIDERS_FLAGGED = 0.05
_OF_A_TABLE = ("name", "public", "keep_rows", "open_chunks", "sealed_chunks")


def figures(home: Home) -> Json:
    # Opening a ledger checks its totals, but not its entries.
    if damage := damage_to_ledger(home.ledger_path).get(LEDGER):
        raise Damaged(damage)
    state, policy, contents = status(home), home.policy, home.contents()
    with Ledger(home.ledger_path, policy.budget, time=home.time) as ledger:
        spending, analysts = spending_of(policy, ledger, contents), ledger.analysts()
    spent = {"queries": spending.queries, "seals": spending.seals, "total": spending.total}
    erasures = Counter(each.when.date().isoformat() for each in contents.erasures)
    return {
        "dataset": home.path.name if policy.dataset == Policy.dataset else policy.dataset,
        "made": home.time.read().now.isoformat(timespec="seconds"),
        "version": hushql.__version__,
        "unit": {
            "protect": policy.protect,
            "columns": {name: _unit_of(policy, name) for name, t in policy.tables.items() if not t.public},
            "rows_as_people": list(filter(policy.has_rows_as_people, policy.tables)),
            "chunks": _chunks(policy, contents),
        },
        "budget": json_spend(policy.budget.epsilon, policy.budget.delta)
        | {
            "accounting": policy.budget.accounting,
            "renews": policy.budget.renew,
            "periods": spending.periods,
        },
        "spent": {name: json_spend(*amount) for name, amount in spent.items()},
        "seals_capped": json_spend(spending.lifetime.epsilon, spending.lifetime.delta),
        "seals_cap": json_spend(spending.lifetime.cap_epsilon, spending.lifetime.cap_delta),
        "remaining": state["budget"]["remaining"],
        "guarantee": {
            "so_far": json_spend(*spending.so_far),
            "epsilon_at_most": json_value(spending.at_most),
        },
        "spenders": _spenders(spending, analysts),
        "spending": [
            {"day": day.isoformat(), "who": who} | _charges(each)
            for (day, who), each in spending.by_day.items()
        ],
        "tables": [
            {key: table[key] for key in _OF_A_TABLE} | _held(policy, contents, table["name"])
            for table in state["tables"]
        ],
        "at_rest": _at_rest(contents),
        "published": state["published"],
        "seals_tested": bool(contents.choices.paid_test),
        "exact_runs": state["exact_runs"],
        "exact_summaries": sorted({run.model for run in contents.model_runs if run.noise_std is None}),
        "rounds": _rounds(contents, spending),
        "erased": {
            "seals": state["receipts"],
            "batches": [_removal(each) for each in contents.removals],
            "people": [{"day": day, "requests": count} for day, count in sorted(erasures.items())],
        },
        "failures_in_24_hours": len(state["failures"]),
        "quarantined_files": len(list(files_in(home.path / QUARANTINE))),
        "clock_doubted": state["clock"]["doubted"],
        "unapplied_edits": state["unapplied_edits"],
    }


def _unit_of(policy: Policy, table: str) -> str:
    root = policy.lineage(table)[-1]
    unit = policy.tables[root].unit
    return f"{root}.{unit}" if unit else f"each row of {root}"


def _chunks(policy: Policy, contents: Contents) -> int:
    """How many chunks one person may have had rows in. Tables of one grain share theirs."""
    covered = [(name, stored.facts.covered) for name, stored in contents.tables.items()]
    covered += [(each.table, frozenset(each.chunks)) for seal in contents.seals for each in seal.receipts]
    found = set()
    for name, chunks in covered:
        if name in policy.tables and not policy.tables[name].public:
            time = policy.time_of(name)
            found |= {(time and time.chunk, chunk) for chunk in chunks}
    return len(found)


def _removal(removal: Removal) -> Json:
    return {
        "when": removal.when.isoformat(timespec="seconds"),
        "how": "replaced" if removal.replaced else "undone",
        "table": removal.table,
        "batches": [None if each == UNRECORDED else each for each in removal.batches],
        "chunks": [chunk.isoformat() for chunk in removal.chunks],
    }


def _charges(charges: Charges) -> Json:
    return {"charges": charges.count} | json_spend(charges.epsilon, charges.delta)


def _spenders(spending: Spending, analysts: list[Json]) -> list[Json]:
    """The largest first. An analyst who has spent nothing still has access, and so is listed."""
    known = {each["name"]: each for each in analysts}
    totals = defaultdict(Charges, {name: Charges() for name in known})
    for (_, who), each in spending.by_day.items():
        totals[who].add(each.epsilon, each.delta, each.count)
    return [
        {"who": who}
        | _charges(each)
        | (
            {"status": known[who]["status"], "budget": json_spend(**known[who]["budget"])}
            if who in known
            else {}
        )
        for who, each in sorted(totals.items(), key=lambda pair: (-pair[1].epsilon, pair[0]))
    ]


def _held(policy: Policy, contents: Contents, table: str) -> Json:
    """What is stored, which may differ from what the policy asks of later seals."""
    runs, time = [each.run for each in contents.runs if each.run.table == table], policy.time_of(table)
    stored = contents.tables.get(table)
    due = next_seal(policy, table, stored.facts) if stored and not policy.tables[table].public else None
    return {
        "due": due and due.isoformat(),
        "chunk": time and time.chunk,
        "from_files": bool(stored and stored.seen),
        "runs": len(runs),
        "rollups": {
            "rest": sorted({name for run in runs for name in run.rest}),
            "seal": sorted({name for run in runs for name in run.noisy}),
            "exact": sorted({name for run in runs for name in run.exact}),
        },
        "models": sorted(
            {run.model for run in contents.model_runs if policy.models[run.model].table == table}
        ),
    }


def _at_rest(contents: Contents) -> Json:
    """The guarantee against a holder of HOME, for a person who is in every run."""
    runs = [each.run for each in contents.runs if each.run.rest]
    rhos = [math.fsum(rollup.rho for rollup in run.rest.values()) for run in runs]
    rho = math.fsum(rhos)
    flips = [math.fsum(rollup.flip_epsilon for rollup in run.rest.values()) for run in runs]
    normal = NormalDist()
    return {
        "runs": len(runs),
        "rho": float(f"{rho:.9g}"),
        "largest_rho": float(f"{max(rhos, default=0):.9g}"),
        "members_found": normal.cdf(math.sqrt(2 * rho) + normal.inv_cdf(OUTSIDERS_FLAGGED)),
        "sketch_epsilon_per_chunk": float(f"{max(flips, default=0):.9g}"),
        "sketches_by_dimension": sorted(
            {name for run in runs for name in run.rest if _by_dimension(run, name)}
        ),
        "model_runs": sum(run.rest_std is not None for run in contents.model_runs),
    }


def _by_dimension(run: Run, rollup: str) -> bool:
    has_dimensions = any(column.kind == "dimension" for column in run.layouts[rollup].values())
    return has_dimensions and any(0 in measure.flips for measure in run.rest[rollup].measures.values())


def _rounds(contents: Contents, spending: Spending) -> Json:
    runs = [each.run for each in contents.runs if each.run.tag]
    return {
        "opened": sum(each.count for (_, who), each in spending.by_day.items() if who == ROUNDS),
        "stored": len(runs),
        "without_noise": sum(bool(run.bounds) for run in runs),
        "local_noise": sum(each.mechanism == "local" for run in runs for each in run.noisy.values()),
    }
