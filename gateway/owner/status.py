"""`hushql status`. Sizes follow the rows, so it is for the owner alone."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

from chunks.store.catalog import Contents, Seal
from chunks.store.clock import JUMP, TRUST_HINT
from chunks.store.home import Home
from chunks.store.lifetime import lifetime_of
from chunks.store.retention import clock_warning, overdue
from gateway.answering.results.json_values import json_spend
from gateway.answering.rollup_schema import describe_published
from gateway.ledger import Ledger
from gateway.text.tables import grid
from policy.calendar import TIMELESS, next_chunk
from policy.model import Policy
from rewriter.facts import TableFacts

Json = dict[str, Any]


def next_seal(policy: Policy, table: str, facts: TableFacts) -> date | None:
    """The day on which its oldest open chunk falls due."""
    days, time = policy.tables[table].keep_days, policy.time_of(table)
    oldest = min((chunk for chunk in facts.covered if chunk >= facts.watermark), default=None)
    if days is None or oldest is None:
        return None
    end = next_chunk(oldest, time.chunk) if time else TIMELESS
    return end + timedelta(days=min(days, (date.max - end).days))


def status(home: Home) -> Json:
    with home.reading() as snapshot:
        policy, contents = snapshot.facts.policy, home.contents()
        tables = [_table(home, policy, contents, name) for name in policy.tables]
        published = [
            {"rollup": name} | found
            for name in policy.rollups
            if (found := describe_published(name, snapshot))
        ]
    allowed = policy.limits.failures_per_day
    with Ledger(home.ledger_path, policy.budget, time=home.time) as ledger:
        budget, analysts = ledger.budget(None), ledger.analysts()
        analysts = [each | ledger.failures.standing(each["name"], allowed) for each in analysts]
        failures = ledger.failures.recent()
    sealing = {
        part: sum((getattr(s, part) for s in contents.seals), Decimal(0)) for part in ("epsilon", "delta")
    }
    lifetime = lifetime_of(policy, contents)
    return {
        "tables": tables,
        "budget": {
            "queries": json_spend(**budget["spent"]),
            "seals": json_spend(**sealing),
            "seals_capped": json_spend(lifetime.epsilon, lifetime.delta),
            "seals_cap": json_spend(lifetime.cap_epsilon, lifetime.cap_delta),
            "seals_at_cap": not lifetime.affords_a_test,
            "total": json_spend(**{part: budget["spent"][part] + sealing[part] for part in sealing}),
            "remaining": json_spend(**budget["remaining"]),
            "renews": policy.budget.renew,
        },
        "analysts": [
            {key: each[key] for key in ("name", "status", "failures", "waits_until")}
            | {part: json_spend(**each[part]) for part in ("spent", "remaining")}
            for each in analysts
        ],
        "failures": failures,
        "receipts": [
            receipt for number, seal in enumerate(contents.seals, 1) for receipt in _receipts(number, seal)
        ],
        "published": published,
        "exact_runs": list(_exact_runs(policy, contents)),
        "unapplied_edits": home.has_unapplied_edits(),
        "clock": _clock(home, policy, contents),
    }


def _clock(home: Home, policy: Policy, contents: Contents) -> Json:
    time = home.time.read()
    warning = clock_warning(policy, contents, time)
    if time.now - time.shown > JUMP:
        warning = (
            f"The clock is behind the time that HOME has recorded, {time.now:%Y-%m-%d %H:%M} UTC, "
            f"so answers and tokens go by that. {TRUST_HINT}"
        )
    return {"doubted": time.doubted, "waiting_tables": overdue(policy, contents, time), "warning": warning}


def _table(home: Home, policy: Policy, contents: Contents, name: str) -> Json:
    table, stored = policy.tables[name], contents.tables.get(name)
    facts = stored.facts if stored and not table.public else TableFacts({})
    kept = [run.file for run in contents.runs if run.run.table == name]
    kept += [run.file for run in contents.model_runs if policy.models[run.model].table == name]
    sealed, due = sum(chunk < facts.watermark for chunk in facts.covered), next_seal(policy, name, facts)
    return {
        "name": name,
        "public": table.public,
        "keep_rows": "forever" if table.keep_days is None else f"{table.keep_days}d",
        "files_ingested": len(stored.seen) if stored else 0,
        "sealed_chunks": sealed,
        "open_chunks": len(facts.covered) - sealed,
        "watermark": facts.watermark.isoformat() if date.min < facts.watermark < date.max else None,
        "row_bytes": _size(home, stored.files if stored else ()),
        "sealed_bytes": _size(home, kept),
        "next_seal": due and max(due, home.today()).isoformat(),
    }


def _exact_runs(policy: Policy, contents: Contents) -> Iterator[Json]:
    """The runs that give rows away to whoever holds HOME. Those of models have no number."""
    found = [(each.run.id, each.run.table, each.run.chunks, each.run.exact) for each in contents.runs]
    bare = [
        (None, policy.models[r.model].table, r.chunks, [f"model {r.model}"])
        for r in contents.model_runs
        if r.is_bare
    ]
    for run, table, chunks, kept in (*found, *bare):
        if kept:
            yield {"run": run, "table": table, "chunks": sorted(map(date.isoformat, chunks)), "kept": kept}


def _size(home: Home, files: Iterable[str]) -> int:
    return sum((home.path / file).stat().st_size for file in set(files) if (home.path / file).exists())


def _receipts(number: int, seal: Seal) -> Iterator[Json]:
    for receipt in seal.receipts:
        yield {
            "seal": number,
            "when": receipt.when.isoformat(timespec="seconds"),
            "table": receipt.table,
            "chunks_erased": [chunk.isoformat() for chunk in receipt.chunks],
            "kept": [*receipt.rollups, *(f"model {name}" for name in receipt.models)],
            "cost_of_seal": json_spend(seal.epsilon, seal.delta),
        }


def status_text(found: Json) -> str:
    header = ["table", "keep_rows", "files", "sealed chunks", "open chunks", "rows", "rollups", "next seal"]
    tables = [
        [
            table["name"],
            "public" if table["public"] else table["keep_rows"],
            *(f"{table[key]:,}" for key in ("files_ingested", "sealed_chunks", "open_chunks")),
            *(_bytes(table[key]) for key in ("row_bytes", "sealed_bytes")),
            table["next_seal"] or "-",
        ]
        for table in found["tables"]
    ]
    budget = found["budget"]
    period = f" this {budget['renews']}" if budget["renews"] else ""
    labels = {
        "queries": f"spent on queries{period}",
        "seals": "spent on seals",
        "seals_capped": "  of that, on bounds and keys",
        "seals_cap": "  which are capped at",
        "total": "total",
        "remaining": "left for queries",
    }
    amounts = [(label, budget[key]) for key, label in labels.items()]
    amounts += [
        (f"left for {a['name']}", a["remaining"]) for a in found["analysts"] if a["status"] == "active"
    ]
    costs = [[label, f"{amount['epsilon']:.9g}", f"{amount['delta']:.9g}"] for label, amount in amounts]
    parts = [
        grid(header, tables, right=range(2, 7)),
        grid(["budget", "epsilon", "delta"], costs, right=(1, 2)),
    ]
    if warning := found["clock"]["warning"]:
        parts.append(f"Warning: {warning}")
    if budget["seals_at_cap"]:
        parts.append(
            "Warning: seals are at or near their cap. They reuse their bounds and keys, and pool any new "
            "private value. Raise seal.lifetime_epsilon to let them choose again."
        )
    if found["published"]:
        parts.append(_published_text(found["published"]))
    if found["exact_runs"]:
        parts.append(_exact_text(found["exact_runs"]))
    if found["failures"]:
        parts.append(_failures_text(found))
    if found["receipts"]:
        parts.append(f"Last seal: {found['receipts'][-1]['when']}. --receipts lists them all.")
    return "\n\n".join(parts)


def _published_text(rollups: list[Json]) -> str:
    rows = [
        [
            each["rollup"],
            f"{each['epsilon']:.9g}",
            *(f"{each[key]:,}" for key in ("chunks", "unpublished_chunks")),
            " to ".join(each["span"] or ["-"]),
        ]
        for each in rollups
    ]
    return grid(["published", "epsilon", "chunks", "not yet", "from first to last"], rows, right=(1, 2, 3))


def _exact_text(runs: list[Json]) -> str:
    rows = [
        [str(run["run"] or "-"), run["table"], _span(run["chunks"]), ", ".join(run["kept"])] for run in runs
    ]
    return (
        grid(["exact run", "table", "covers", "stored exact"], rows, right=(0,))
        + "\n\nExact runs give rows away to whoever holds HOME. `hushql blur` converts all but those of "
        "rollups with `noise: query`."
    )


def _failures_text(found: Json) -> str:
    waits = {each["name"]: each["waits_until"] for each in found["analysts"] if each["waits_until"]}
    causes: dict[str, Counter[str]] = defaultdict(Counter)
    for failure in found["failures"]:
        causes[failure["analyst"] or "(owner)"][failure["cause"]] += 1
    rows = [
        [name, ", ".join(f"{count:,} {cause}" for cause, count in counts.items()), waits.get(name, "-")]
        for name, counts in sorted(causes.items())
    ]
    text = grid(["analyst", "failed after a charge, in 24 hours", "waits until"], rows)
    if waits:
        text += "\n\nA failure can reveal a person. Read `hushql log` before you run `hushql analyst lift`."
    return text


def receipts_text(receipts: list[Json]) -> str:
    rows = [
        [
            str(receipt["seal"]),
            receipt["when"],
            f"{receipt['cost_of_seal']['epsilon']:.9g}",
            receipt["table"],
            _span(receipt["chunks_erased"]),
            ", ".join(receipt["kept"]) or "-",
        ]
        for receipt in receipts
    ]
    header = ["seal", "when", "epsilon", "table", "rows erased", "kept"]
    return grid(header, rows, right=(0, 2)) if rows else "Nothing has been sealed."


def _span(chunks: list[str]) -> str:
    if len(chunks) == 1:
        return "the batch" if chunks == [TIMELESS.isoformat()] else f"the chunk of {chunks[0]}"
    return f"{len(chunks):,} chunks, {chunks[0]} to {chunks[-1]}"


def _bytes(size: int) -> str:
    if not size:
        return "-"
    return f"{size / 1e6:,.1f} MB" if size >= 10**6 else f"{-(-size // 1000)} kB"
