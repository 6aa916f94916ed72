"""The gaps in the promise that apply to one dataset, the gravest first. docs/privacy.md has them all."""

from collections.abc import Iterator
from typing import NamedTuple

from chunks.store.report import counted
from gateway.owner.report.figures import Json
from gateway.owner.report.phrases import WEAK_EPSILON, figure, named
from gateway.owner.report.spending import LOST, noised_at_seals
from policy.model import Policy

_LARGE_DELTA, _FAINT_RHO = 1e-5, 10


class Gap(NamedTuple):
    id: str
    title: str
    detail: str
    remedy: str


def gaps_of(found: Json, policy: Policy) -> list[Gap]:
    return [*_on_disk(found, policy), *_in_the_figures(found, policy), *_in_use(found, policy)]


def _on_disk(found: Json, policy: Policy) -> Iterator[Gap]:
    held = {name for run in found["exact_runs"] for name in run["kept"]}
    if exact := sorted(held | {name for name, each in policy.rollups.items() if each.noise == "query"}):
        yield Gap(
            "exact_runs",
            "Exact totals give rows back",
            f"HOME {'holds' if held else 'will hold'} {named(exact)} without noise. Whoever has it and a "
            "list of ids may rebuild people's rows from that, so those rows should not be counted as erased.",
            "Give rollups `noise: rest`, run `hushql blur`, and replace older backups.",
        )
    if kept := [
        t["name"] for t in found["tables"] if not t["public"] and (t["open_chunks"] or t["keep_rows"] != "0d")
    ]:
        yield Gap(
            "open_rows",
            "Open rows are exact",
            f"The rows of {named(kept)} are stored until they are sealed. Nothing in hushql hides them from "
            "whoever has HOME or a backup.",
            "Shorten `keep_rows`, and use an encrypted volume.",
        )
    if late := [each["name"] for each in found["tables"] if each["due"] and each["due"] < found["made"][:10]]:
        yield Gap(
            "overdue",
            "Rows are kept past their time",
            f"Some rows of {named(late)} are due to be sealed, and are still held.",
            "Run `hushql seal`, or keep a server running, which seals by itself.",
        )
    planned = {name for name, model in policy.models.items() if model.noise != "seal"}
    if models := sorted({*found["exact_summaries"], *planned}):
        yield Gap(
            "exact_summaries",
            "Models keep exact summaries",
            f"The summaries of {named(models)} are exact totals, outside every figure here. Seals screen "
            "them for small groups, but they show a value that all people of a level share, and a row to "
            "whoever knows the rest of its chunk. The owner's exact fits are neither noisy nor recorded.",
            "Give models `noise: seal`.",
        )
    if rollups := found["at_rest"]["sketches_by_dimension"]:
        yield Gap(
            "sketches_by_dimension",
            "Sketches are evidence of a person's attributes",
            f"The sketches of {named(rollups)} let whoever has HOME guess which groups a named person is in.",
            "Set `sketches: false` for later seals.",
        )
    if found["at_rest"]["runs"] or any(each.noise == "rest" for each in policy.rollups.values()):
        rho = max(found["at_rest"]["largest_rho"], float(policy.seal.rest_rho))
        faint = f" At a rho of {figure(rho)} for one run, it may hide no row at all." * (rho > _FAINT_RHO)
        yield Gap(
            "noise_at_rest",
            "The noise at rest is light",
            "Its guarantee is far weaker than the analysts', and weakens with every run that a person is "
            f"in.{faint}",
            "Guard HOME as personal data. Lower `seal.rest_rho`, or use `noise: seal`.",
        )
    if files := found["quarantined_files"]:
        yield Gap(
            "quarantine",
            "Files were set aside",
            f"The folder `quarantine` in HOME holds {counted(files, 'file')}, which may have rows or a log "
            "that no erasure reached.",
            "Delete them once they are not needed for a repair.",
        )
    if found["erased"]["batches"] or any(t["from_files"] and not t["public"] for t in found["tables"]):
        yield Gap(
            "copies",
            "Copies outlive an erasure",
            "Source files, earlier backups and a disk's free blocks may still hold erased rows. HOME keeps a "
            "digest of each ingested file, which confirms a guess of a whole file.",
            "Delete source files, let backups expire, and use an encrypted volume.",
        )


def _in_the_figures(found: Json, policy: Policy) -> Iterator[Gap]:
    budget, so_far = policy.budget, found["guarantee"]["so_far"]
    epsilon = max(so_far["epsilon"], found["guarantee"]["epsilon_at_most"] or budget.epsilon)
    if epsilon > WEAK_EPSILON:
        ahead = f", and may reach {figure(epsilon)}" * (epsilon > so_far["epsilon"])
        yield Gap(
            "large_epsilon",
            "Epsilon is large",
            f"It stands at {figure(so_far['epsilon'])}{ahead}. Above about {WEAK_EPSILON}, protection rests "
            "on analysts not aiming their budget at one person.",
            "Lower `budget.epsilon`, and give tokens only to people who are bound by an agreement.",
        )
    if (delta := max(so_far["delta"], budget.delta)) > _LARGE_DELTA:
        yield Gap(
            "large_delta",
            "Delta is large",
            f"Delta may reach {figure(delta)} or more. It should be far below one over the number of people, "
            f"so this suits only a dataset of far fewer than {1 / delta:,.0f}.",
            "Lower `budget.delta` and `query.delta`.",
        )
    if budget.renew:
        yield Gap(
            "renewal",
            "The budget renews",
            f"Each {budget.renew} adds up to epsilon {figure(budget.epsilon)} for everyone whose rows or "
            "totals are still held, without end.",
            "Use a budget that does not renew where people stay in the data.",
        )
    if policy.protect == "person_per_chunk":
        yield Gap(
            "person_per_chunk",
            "The unit is less than a person",
            "What someone does in chunk after chunk, such as a habit, is protected far less than the "
            "figures say.",
            "Use `protect: person` for a new dataset.",
        )
    if tables := list(filter(policy.has_rows_as_people, policy.tables)):
        yield Gap(
            "row_as_person",
            "A row stands for a person",
            f"hushql can't tell whose the rows without an id in {named(tables)} are. Someone with several "
            "is protected less than the figures say, and `hushql erase` can't find them.",
            "Make sure that nobody has two such rows, or export an id and name it as `unit`.",
        )
    if published := noised_at_seals(policy):
        yield Gap(
            "noise_at_the_seal",
            "Some totals are published as they are stored",
            f"Analysts or partners read {named(published)} for free. Each seal or round that adds to them "
            "spends again, and no budget stops a seal.",
            "Seal in few large batches.",
        )
    if any(each["who"] == LOST for each in found["spenders"]):
        yield Gap(
            "lost_ledger",
            "A ledger was lost",
            "What was spent before that is the owner's statement, and who spent it is not known.",
            "Ask the owner how the figure was reached.",
        )
    yield Gap(
        "several_ids",
        "One person with two ids is two people",
        "Each id has the whole epsilon, and so has each member of a household.",
        "Write each person's id in one way.",
    )


def _in_use(found: Json, policy: Policy) -> Iterator[Gap]:
    if (rounds := found["rounds"])["opened"] or rounds["stored"]:
        detail = (
            "Two aggregators that collude, or one operator of both, can read a device's report. The owner "
            "can fill a round with fake devices, and sees who reported and when."
        )
        if rounds["without_noise"]:
            detail += f" The owner saw exact totals in {counted(rounds['without_noise'], 'round')}."
        if rounds["local_noise"]:
            detail += (
                f" Analysts see the exact number of reports of {counted(rounds['local_noise'], 'round')}."
            )
        yield Gap(
            "rounds", "Device rounds need an independent partner", detail, "Check who runs the partner."
        )
    if failures := found["failures_in_24_hours"]:
        yield Gap(
            "failures",
            "Requests failed after their charge",
            f"That happened {counted(failures, 'time')} in the last 24 hours, and each can reveal a person.",
            "Read `hushql status` and `hushql log`.",
        )
    if policy.budget.share:
        yield Gap(
            "shared_measurements",
            "Analysts can tell what others asked",
            "What one analyst paid for is free for the others, so a free answer shows that someone asked for "
            "it, or for something that covers it. The dataset's budget bounds what each analyst learns, and "
            "their own does not.",
            "Set `budget.share: false` where a question is itself confidential.",
        )
    if found["clock_doubted"]:
        yield Gap(
            "clock",
            "The clock is doubted",
            "Rows may be kept past their time, and the date of this report may be wrong.",
            "Correct the clock, or run `hushql seal HOME --trust-clock`.",
        )
    if found["unapplied_edits"]:
        yield Gap(
            "unapplied_edits",
            "The policy file is not the policy in force",
            "It has edits that were not applied. This report describes the policy in force.",
            "Run `hushql policy apply`, or undo the edits.",
        )
    if not policy.limits.pad_seconds:
        yield Gap(
            "running_time",
            "Running time is hidden only for ordinary people",
            f"Someone with far more than {policy.limits.person_rows:,} rows in a table can show in it.",
            "Raise `limits.person_rows`, or set `limits.pad_seconds`.",
        )
    yield Gap(
        "public_policy",
        "Analysts see the policy, and the owner's commands",
        "Columns, listed values and ranges get no noise, and a drafted policy takes some from the files. "
        "Analysts can also tell when a batch landed or a person was erased, but not who.",
        "Check that the policy holds nothing private.",
    )
    yield Gap(
        "no_outside_audit",
        "The software has had no outside audit",
        "Its own tests can show a leak, and cannot prove that there is none.",
        "Run `hushql audit`, and have the mechanisms reviewed.",
    )
