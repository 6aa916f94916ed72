"""The report in words. Its headings are the parts of a guarantee that NIST SP 800-226 asks to evaluate."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date

from chunks.store.report import counted
from gateway.owner.report.figures import OUTSIDERS_FLAGGED, Json
from gateway.owner.report.gaps import Gap
from gateway.owner.report.page import Block, Page, Points, Section, Table, chart_of, grain_for, period_name
from gateway.owner.report.phrases import figure, listed, meaning, named, pair, percent
from gateway.owner.report.spending import noised_at_seals
from policy.calendar import TIMELESS
from policy.model import Policy

_MOST_DAYS = 100
_KEPT = {"0d": "never stored", "1d": "1 day", "forever": "forever"}
_NOISES = {"rest": "with light noise", "seal": "with all their noise", "exact": "EXACT"}


def page_of(found: Json, policy: Policy, gaps: Sequence[Gap]) -> Page:
    hazards = Points([(gap.title, f"{gap.detail} To do: {gap.remedy}") for gap in gaps])
    sections = {
        "Summary": _summary(found, gaps),
        "Unit of privacy": _unit(found),
        "Privacy parameters: the lifetime guarantee": _parameters(found, policy),
        "Privacy budget: who spent what": _spending(found),
        "Trust model": [Points(list(trust_model(found)))],
        "Query model": _query_model(found, policy),
        "Algorithms and correctness": _algorithms(),
        "Utility and bias": _utility(found),
        "Side channels": _side_channels(policy),
        "Security and access control: what HOME holds": _holdings(found, policy),
        "Data collection exposure: what was erased": _erased(found),
        "Privacy hazards: the gaps that apply": [hazards],
    }
    note = (
        f"Made by hushql {found['version']} at {found['made'][:16].replace('T', ' ')} UTC from HOME, the "
        "folder that holds the dataset. The headings follow NIST SP 800-226, Guidelines for Evaluating "
        "Differential Privacy Guarantees. This is no certification."
    )
    title = f"Privacy report: {found['dataset']}"
    return Page(title, note, [Section(heading, list(blocks)) for heading, blocks in sections.items()])


def guarantee_in_words(found: Json) -> str:
    return f"{_guarantee(found)} {_rows_as_people(found)}".strip()


def _rows_as_people(found: Json) -> str:
    if not (tables := found["unit"]["rows_as_people"]):
        return ""
    return (
        f"In {named(tables)}, each row without an id counts as a person, so the promise is for one row: "
        "for someone with n such rows, every epsilon counts n times."
    )


def _guarantee(found: Json) -> str:
    so_far, chunks = found["guarantee"]["so_far"], found["unit"]["chunks"]
    if found["unit"]["protect"] == "person":
        return (
            f"All that analysts have seen so far protects each person at {pair(so_far)}. {meaning(**so_far)}"
        )
    whole = so_far["epsilon"] * max(chunks, 1)
    return (
        "All that analysts have seen so far protects one person's rows in one chunk of time at "
        f"{pair(so_far)}. For someone with rows in every chunk ({chunks:,} so far), that is epsilon "
        f"{figure(whole)}{', and delta grows faster still' * bool(so_far['delta'] and chunks > 1)}. "
        f"{meaning(whole, so_far['delta'])}"
    )


def _summary(found: Json, gaps: Sequence[Gap]) -> Iterator[Block]:
    yield (
        "Analysts get noisy totals, and never rows. Epsilon measures how much all of those together can tell "
        "about one person: the smaller, the less."
    )
    renews, at_most = found["budget"]["renews"], found["guarantee"]["epsilon_at_most"]
    if at_most is not None:
        each = " for each chunk" * (found["unit"]["protect"] != "person")
        ahead = (
            f"This policy lets epsilon reach {figure(at_most)}{each}, and no more. The owner can change it."
        )
    else:
        cause = (
            f"the budget renews every {renews}"
            if renews
            else "every seal spends again on totals that it publishes"
        )
        ahead = f"This policy sets no lifetime limit, as {cause}."
    tables = [table for table in found["tables"] if not table["public"]]
    rows = [table["name"] for table in tables if table["open_chunks"]]
    exposed = [f"the open rows of {named(rows)}"] if rows else []
    exposed += ["exact totals that can give sealed rows back"] * bool(found["exact_runs"])
    exposed += ["exact summaries of models"] * bool(found["exact_summaries"])
    exposed += ["lightly noisy totals"] * bool(found["at_rest"]["runs"])
    exposed += ["totals with all their noise"] * any(table["rollups"]["seal"] for table in tables)
    exposed.append("the log of queries")
    holder = f"The guarantee is not against someone who obtains HOME. They would get {listed(exposed)}."
    yield Points(
        [
            ("So far", guarantee_in_words(found)),
            ("Ahead", ahead),
            ("On disk", holder),
            ("Gaps", f"{len(gaps)} apply to this dataset. The last section lists them."),
        ]
    )


def _unit(found: Json) -> Iterator[Block]:
    unit = found["unit"]
    if unit["protect"] == "person":
        yield (
            "The unit is a person: all rows with one id, in all private tables, over all time. The "
            "guarantee compares the data with and without all of those rows. It does not hide what is true "
            "of many people."
        )
    else:
        yield (
            "The unit is one person's rows in one chunk of time, and not the whole person. For someone with "
            "rows in n chunks, every epsilon in this report counts n times, and every rho up to n times n. "
            "A row of a table without time counts once in each chunk that it is joined to."
        )
    yield from filter(None, [_rows_as_people(found)])
    chunks = {table["name"]: table["chunk"] or "no time" for table in found["tables"]}
    rows = [[name, column, chunks[name]] for name, column in unit["columns"].items()]
    yield "A table is stored in chunks, each with the rows of one period."
    yield Table(["private table", "the id that names the person", "chunk"], rows)
    if public := [table["name"] for table in found["tables"] if table["public"]]:
        yield f"Declared public, and so answered exactly and not protected at all: {named(public)}."


def _parameters(found: Json, policy: Policy) -> Iterator[Block]:
    budget, spent = found["budget"], found["spent"]
    lines = {
        "spent from the budget": spent["queries"],
        "spent by seals": spent["seals"],
        "of that, on bounds and keys": found["seals_capped"],
        "spent in total": spent["total"],
        "the guarantee so far": found["guarantee"]["so_far"],
        f"the budget{' for each ' + budget['renews'] if budget['renews'] else ''}": budget,
        "left of it": found["remaining"],
        "the cap on bounds and keys": found["seals_cap"],
    }
    rows = [[label, figure(each["epsilon"]), figure(each["delta"])] for label, each in lines.items()]
    yield Table(["", "epsilon", "delta"], rows, (1, 2))
    yield (
        "The guarantee is (epsilon, delta) differential privacy, over the dataset's whole life. It counts "
        "all analysts as one, so it holds if they pool their answers. Nothing is ever refunded. The budget "
        "pays for queries, private models, weights and device rounds."
    )
    if budget["accounting"] == "zcdp":
        yield (
            "The budget is accounted in zero-concentrated differential privacy, and converted. Analysts "
            "choose each cost after seeing earlier answers, so the guarantee counts a budget in full once "
            "it is used, at its present size. The amount spent is only a guide."
        )
    if budget["renews"]:
        yield (
            f"The budget renews every {budget['renews']}, but what was learned stays learned. So these "
            f"figures add up all that have had a charge: {counted(budget['periods'], budget['renews'])} so "
            "far."
        )
    published = noised_at_seals(policy)
    uncapped = f" The cap does not cover {named(published)}, on which every seal spends." if published else ""
    if shared := sum(sketch.epsilon for sketch in policy.sketches.values()):
        uncapped += f" The sketches for partners add up to epsilon {figure(shared)} to each seal."
    passed = " Seals have passed it, as it was higher or did not exist then." * (
        found["seals_capped"]["epsilon"] > found["seals_cap"]["epsilon"]
    )
    yield (
        "A seal replaces rows by totals. It spends outside the budget, so that erasure never waits: up to "
        f"epsilon {figure(policy.seal.epsilon)} at a time. What it spends to choose bounds, keys and bins "
        f"has a lifetime cap, at which seals reuse earlier choices.{passed}{uncapped}"
    )
    yield (
        "The figures rest on this HOME's own records. They leave out other datasets about the same people, "
        "and any spending that was forgotten by restoring a backup without its later ledger."
    )


def _spending(found: Json) -> Iterator[Block]:
    spenders = found["spenders"]
    if active := [each["who"] for each in spenders if each["epsilon"]]:
        yield chart_of(found["spending"], active)
    else:
        yield "Nothing has been spent."
    rows = [
        [
            each["who"],
            each.get("status", "-"),
            f"{each['charges']:,}",
            figure(each["epsilon"]),
            figure(each["delta"]),
            figure(each["budget"]["epsilon"]) if "budget" in each else "-",
        ]
        for each in spenders
    ]
    if rows:
        yield Table(["who", "token", "charges", "epsilon", "delta", "own budget"], rows, (2, 3, 4, 5))
    if found["budget"]["accounting"] == "zcdp":
        yield "These are plain sums of the charges, so they differ from the converted figures above."


def trust_model(found: Json) -> Iterator[tuple[str, str]]:
    rounds = found["rounds"]["opened"] or found["rounds"]["stored"]
    if not rounds or any(table["from_files"] and not table["public"] for table in found["tables"]):
        yield (
            "The owner and the server are trusted",
            "This is the central model. They see every row that comes in a file, and noise is added "
            "afterwards. The guarantee does not limit them, and what they read directly is not recorded.",
        )
    yield (
        "Analysts are not trusted",
        "They may be hostile, work together, and know every other row. The guarantee is against them, and "
        "against anyone whom they show their answers.",
    )
    if rounds:
        yield (
            "Devices trust one of two aggregators",
            "In a device round, rows stay on the device, which sends one secret share to the owner and one "
            "to a partner. A report stays private while either is honest. The unit there is a device, and a "
            "round's epsilon covers replacing its report by an empty one: any other change counts twice.",
        )
    yield (
        "Whoever obtains HOME or a backup is outside the guarantee",
        "They have its keys too. The section on security says what they can learn.",
    )


def _query_model(found: Json, policy: Policy) -> Iterator[Block]:
    active = sum(each.get("status") == "active" for each in found["spenders"])
    most = policy.query.max_epsilon
    yield (
        "Queries are interactive: analysts write their own SQL, and each answer is charged before any "
        f"private data is read. One costs epsilon {figure(policy.query.epsilon)} by default, and may ask "
        f"for {'at most ' + figure(most) if most else 'all that is left'}. A query that would list people "
        "is refused, and so is one that the budget can't pay for. Access is by token, with "
        f"{counted(active, 'token')} active."
    )


def _algorithms() -> Iterator[Block]:
    yield (
        "What one person adds to a total is limited to a bound, which is declared or chosen privately. "
        "Totals then get discrete Laplace or Gaussian noise from OpenDP's exact samplers, which nothing can "
        "seed. A group whose name is not public is shown only if enough people are in it, by a noisy count."
    )


def _utility(found: Json) -> Iterator[Block]:
    pooled = " A seal pools rare values for good, unless the policy lists them."
    yield (
        "Answers come with intervals that aim to hold the exact value 95% of the time. The error does not "
        "fall evenly. The same noise weighs more in a small group, which may also be left out, and a few "
        "people with very large totals count for less than they "
        f"should.{pooled * bool(found['at_rest']['runs'])} Take care with decisions about minorities."
    )


def _side_channels(policy: Policy) -> Iterator[Block]:
    limits = policy.limits
    padded = f" Times are also rounded up to steps of {limits.pad_seconds:g} s." * bool(limits.pad_seconds)
    yield (
        "Refusals depend on public facts only, unless a file is damaged. The first request after a batch "
        "shows roughly how large a table is. A random delay, paid from each query's epsilon, hides the "
        f"running time of a person with up to {limits.person_rows:,} rows in a table, a tenth of them "
        "under one referenced key. Each delay has a "
        f"delta of 1e-12, which the figures leave out.{padded} A request can still fail because of the "
        f"rows, as by running out of memory. After {counted(limits.failures_per_day, 'such failure')} in a "
        "day, an analyst must wait."
    )


def _holdings(found: Json, policy: Policy) -> Iterator[Block]:
    rows = []
    for table in (each for each in found["tables"] if not each["public"]):
        kept = [f"{listed(names)} ({_NOISES[noise]})" for noise, names in table["rollups"].items() if names]
        kept += [f"model {name}" for name in table["models"]]
        kept_for = _KEPT.get(table["keep_rows"]) or table["keep_rows"].replace("d", " days")
        chunks = (f"{table[key]:,}" for key in ("open_chunks", "sealed_chunks"))
        rows.append([table["name"], kept_for, *chunks, "; ".join(kept) or "nothing"])
    yield Table(["table", "rows kept", "open chunks", "sealed chunks", "kept of sealed rows"], rows, (2, 3))
    for each in found["published"]:
        yield (
            f"The owner has published {each['rollup']} for {counted(each['chunks'], 'chunk')}, at epsilon "
            f"{each['epsilon']:g} or more. The budget paid for that, and every analyst may read it for free."
        )
    yield (
        "An open chunk holds exact rows, and a sealed one only totals. A run is what one seal kept. hushql "
        "encrypts nothing, and HOME holds its secret keys, so access to the disk and to backups must be "
        "controlled. This is what a holder can learn:"
    )
    yield Points(list(_what_home_tells(found, policy)))


def _what_home_tells(found: Json, policy: Policy) -> Iterator[tuple[str, str]]:
    at_rest = found["at_rest"]
    if any(table["open_chunks"] for table in found["tables"]):
        yield "From open chunks", "Every row, with the person that it belongs to."
    if runs := found["exact_runs"]:
        yield (
            f"From {counted(len(runs), 'exact run')}",
            "The amounts and attributes of people who share few totals with others.",
        )
    if at_rest["runs"]:
        yield (
            f"From lightly noisy totals, in {counted(at_rest['runs'], 'run')}",
            "Totals of groups. Beside what seals spent, someone who is in every run is covered at rho "
            f"{figure(at_rest['rho'], 3)} (zero-concentrated differential privacy). At worst, a test that "
            f"wrongly flags {OUTSIDERS_FLAGGED:.0%} of outsiders finds {percent(at_rest['members_found'])} "
            "of such people.",
        )
    if epsilon := at_rest["sketch_epsilon_per_chunk"]:
        yield (
            "From sketches, which count people",
            f"Evidence of whether and when a named person was active. That costs up to epsilon "
            f"{figure(epsilon)} more for each chunk that they are in, and sketches of whole years add to it.",
        )
    if any(table["rollups"]["seal"] for table in found["tables"]):
        yield "From totals with all their noise", "No more than analysts can, within the guarantee."
    if models := found["exact_summaries"]:
        noisy = (
            f" Their lightly noisy totals, in {counted(at_rest['model_runs'], 'run')}, each cost the rho "
            f"that was set at the time, which is now {figure(policy.seal.rest_rho)}."
        )
        yield "From models", f"Exact summaries of {named(models)}.{noisy * bool(at_rest['model_runs'])}"
    if found["seals_tested"]:
        yield (
            "From the secret of the seals' test",
            "That bounds, keys and bins still fitted. Each of them in each run costs about 0.08 times the "
            "seal's epsilon more, which no figure here counts. "
            "`hushql backup` leaves that secret out, and a copy of the folder does not.",
        )
    yield "From the ledger", "Who asked what, and stored answers. An analyst's SQL may name a person."
    if found["erased"]["people"]:
        yield "From the record of erasures", "Whether a guessed id is that of an erased person."


def _erased(found: Json) -> Iterator[Block]:
    receipts, requests = found["erased"]["seals"], found["erased"]["people"]
    if receipts:
        chunks: dict[tuple[str, str], set[str]] = defaultdict(set)
        for when, each in _dated(receipts):
            chunks[when, each["table"]].update(each["chunks_erased"])
        yield "Seals erased these rows from HOME, or never stored them, and kept totals in their place:"
        yield Table(
            ["when (UTC)", "table", "rows of"], [[*key, _span(own)] for key, own in sorted(chunks.items())]
        )
    else:
        yield "Nothing has been sealed."
    if due := [f"`{table['name']}` on {table['due']}" for table in found["tables"] if table["due"]]:
        yield f"The oldest open rows are due to be sealed for {listed(due)}."
    yield from _removed(found["erased"]["batches"])
    if not requests:
        yield "No person has been erased on request."
        return
    yield (
        "On these days the owner erased a person on request. That removes their open rows and blanks their "
        "id in the log. What they added to past answers stays, and so does their part of sealed totals "
        "until those are replaced from files without them."
    )
    yield Table(
        ["when (UTC)", "requests"], [[each["day"], f"{each['requests']:,}"] for each in requests], (1,)
    )


def _removed(removals: Sequence[Json]) -> Iterator[Block]:
    if not removals:
        return
    together: dict[tuple[str, str, str], list[Json]] = defaultdict(list)
    for when, each in _dated(removals):
        together[when, each["table"], each["how"]].append(each)
    rows = []
    for key, own in sorted(together.items()):
        batches = dict.fromkeys(str(batch or "earlier") for each in own for batch in each["batches"])
        rows.append([*key, ", ".join(batches), _span({chunk for each in own for chunk in each["chunks"]})])
    yield (
        "The owner replaced or undid these batches, whole or in part. That takes their open rows and sealed "
        "totals out of HOME. Past answers, what was spent, and the bounds and keys that seals chose all "
        "stay, and so does what other tables' totals took from them in a join."
    )
    yield Table(["when (UTC)", "table", "how", "batches", "rows of"], rows)


def _dated(events: Sequence[Json]) -> list[tuple[str, Json]]:
    """Each with its day, or with a longer period if there are many days."""
    days = [date.fromisoformat(each["when"][:10]) for each in events]
    grain = "day" if len(set(days)) <= _MOST_DAYS else grain_for(days)
    return [(period_name(day, grain), each) for day, each in zip(days, events, strict=True)]


def _span(chunks: set[str]) -> str:
    if chunks == {TIMELESS.isoformat()}:
        return "the whole batch"
    if len(chunks) < 2:
        return f"the chunk that starts on {min(chunks)}" if chunks else "no chunk"
    return f"{len(chunks):,} chunks, which start from {min(chunks)} to {max(chunks)}"
