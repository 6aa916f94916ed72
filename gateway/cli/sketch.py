"""Commands that build, combine and read shareable sketches. Only `share` needs a HOME."""

from dataclasses import asdict
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gateway.cli.options import (
    HomeArgument,
    Listing,
    ListingOption,
    command_group,
    date_option,
    epsilon_option,
    open_home,
    print_listing,
)
from gateway.text.tables import grid, tell
from policy.errors import BadInput

if TYPE_CHECKING:
    from sketches import Estimate, Sketch

Hash = Literal["xxh64"]
Variant = Literal["symmetric", "xor"]
ValueType = Literal["id", "integer", "text", "double", "date", "timestamp"]

app = command_group(
    "sketch",
    "Count people across organisations, from private sketches.",
    "hushql sketch build ours.csv --column email --epsilon 2 --hash xxh64 --out ours.sketch",
    "hushql sketch overlap ours.sketch theirs.sketch",
)
SketchArgument = Annotated[Path, typer.Argument(metavar="FILE", help="A sketch.")]
SketchesArgument = Annotated[list[Path], typer.Argument(metavar="FILE...", help="Sketches.")]
OutOption = Annotated[Path, typer.Option("--out", metavar="FILE", help="Where to write it.")]


@app.command("key")
def make_key(out: OutOption) -> None:
    """Make a secret key, for the parties to share.

    \b
    Example:
      hushql sketch key --out shared.key
    """
    from gateway.cli.sketch_files import write_new_key

    write_new_key(out)
    tell(f"Wrote {out}. Only sketches built with the same key can be combined.")


@app.command()
def build(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A data file, a glob or a folder.")],
    column: Annotated[str, typer.Option("--column", metavar="COL", help="The values to count.")],
    epsilon: Annotated[Decimal, epsilon_option("--epsilon", "For one value, or with --unit for one person.")],
    out: OutOption,
    key: Annotated[Path | None, typer.Option("--key", metavar="FILE", help="The shared key.")] = None,
    hash_name: Annotated[Hash | None, typer.Option("--hash", help="Presto's hash, with no key.")] = None,
    unit: Annotated[
        str | None, typer.Option("--unit", metavar="COL", help="The person, if one can have many values.")
    ] = None,
    cap: Annotated[
        int | None, typer.Option("--cap", metavar="N", help="The values kept for each --unit. Default: 1.")
    ] = None,
    value_type: Annotated[ValueType, typer.Option("--type", help="How to read the values.")] = "id",
    buckets: Annotated[int, typer.Option("--buckets", metavar="N", help="A power of two.")] = 4096,
    precision: Annotated[int, typer.Option("--precision", metavar="N", help="Bits in a bucket.")] = 24,
    variant: Annotated[Variant, typer.Option("--variant", help="How bits are flipped.")] = "symmetric",
    skip_bad_rows: Annotated[
        bool, typer.Option("--skip-bad-rows", help="Leave out rows that can't be read.")
    ] = False,
) -> None:
    """Sketch the distinct values of a column, with noise.

    Give --key or --hash. Every sketch of the same people that you share spends epsilon again.

    \b
    Example:
      hushql sketch build ours.csv --column customer_id --epsilon 2 --key shared.key --out ours.sketch
    """
    import sketches
    from chunks.reading.sketch_columns import read_columns
    from gateway.cli.sketch_files import check_output, read_key, save_sketch

    if (key is None) == (hash_name is None):
        raise BadInput(
            "Give either --key FILE or --hash xxh64.",
            "Use the same as the other party. `hushql sketch key --out FILE` makes a key.",
        )
    if cap is not None and unit is None:
        raise BadInput("--cap needs --unit.", "Name the column that tells people apart.")
    check_output(out)
    secret = read_key(key) if key else None
    columns = read_columns(file, column, value_type, unit, skip_bad_rows)
    built = sketches.build(
        columns.values,
        epsilon=float(epsilon),
        key=secret,
        hash=hash_name,
        unit=columns.units,
        cap=cap,
        value_type=value_type,
        buckets=buckets,
        precision=precision,
        variant=variant,
    )
    for warning in columns.warnings:
        tell(f"Warning: {warning}")
    save_sketch(built, out)
    kept = f", with at most {cap or 1} of their values kept" if unit else ""
    tell(f"It protects each {unit or column} at epsilon {epsilon}{kept}.")


@app.command()
def size(
    ours: Annotated[int, typer.Option(metavar="N", help="About how many values we have.")],
    theirs: Annotated[int, typer.Option(metavar="N", help="About how many the partner has.")],
    epsilon: Annotated[Decimal, epsilon_option("--epsilon", "Ours, for one value.")],
    shared: Annotated[int, typer.Option(metavar="N", help="A guess at the overlap.")] = 0,
    their_epsilon: Annotated[Decimal | None, epsilon_option("--their-epsilon", "Default: ours.")] = None,
    output: ListingOption = Listing.table,
) -> None:
    """Choose the number of buckets for an overlap, before either side sketches anything.

    \b
    Example:
      hushql sketch size --ours 100000 --theirs 2000000 --shared 10000 --epsilon 2
    """
    from sketches.sizing import best_size, overlap_sizes

    sizes = overlap_sizes(ours, theirs, shared, float(epsilon), float(their_epsilon or epsilon))
    best = best_size(sizes)
    rows = [
        [
            f"{each.buckets}",
            f"{each.bytes // 1024:,} KB",
            f"{each.standard_error:,.0f}",
            "<- agree on this" if each is best else "",
        ]
        for each in sizes
    ]
    table = grid(["buckets", "file", "overlap's standard error", ""], rows, right=[0, 1, 2])
    print_listing(output, asdict(best) | {"sizes": list(map(asdict, sizes))}, table)
    if 0 < shared < 2 * best.standard_error:
        tell("Note: at no size could this overlap be told from none. That takes a larger epsilon.")


@app.command()
def share(
    home: HomeArgument,
    name: Annotated[str, typer.Argument(metavar="NAME", help="One of the policy's `sketches`.")],
    out: OutOption,
    first: Annotated[
        date | None, date_option("--from", "The first day. Default: all that is sealed.")
    ] = None,
    last: Annotated[date | None, date_option("--to", "The last day.")] = None,
    presto: Annotated[bool, typer.Option("--presto", help="Write Presto's format.")] = False,
) -> None:
    """Write a sketch that the seals kept, for a partner. It was paid for at the seal, so this is free.

    \b
    Example:
      hushql sketch share telecom subscribers --from 2024-06-01 --to 2024-06-30 --out ours.sketch
    """
    from chunks.upkeep.sketch_export import shared_sketch
    from gateway.cli.sketch_files import check_output, write_output
    from sketches import to_bytes, to_presto

    check_output(out)
    found = shared_sketch(open_home(home), name, first, last)
    write_output(out, (to_presto if presto else to_bytes)(found.sketch))
    shape, days = found.sketch.scheme.shape, f" of {found.days}" if found.days else ""
    tell(f"Wrote {out}: {name}{days}, in {shape.buckets} buckets of {shape.precision} levels.")
    if found.seals > 1:
        tell(
            f"Note: it merges {found.seals} seals, and so is as noisy as one at epsilon "
            f"{found.sketch.epsilon:.2g}." + " For less noise, choose one with --from and --to." * bool(days)
        )
    if found.left_out:
        tell(f"Warning: {found.left_out}")


@app.command()
def merge(files: SketchesArgument, out: OutOption) -> None:
    """Make one sketch of the union.

    Merging adds noise. For a count alone, give the unmerged sketches to `estimate`.

    \b
    Example:
      hushql sketch merge ours.sketch theirs.sketch --out both.sketch
    """
    import sketches
    from gateway.cli.sketch_files import check_output, read_sketch, save_sketch

    check_output(out, files)
    save_sketch(sketches.merge(*map(read_sketch, files), names=list(map(str, files))), out)


@app.command()
def estimate(files: SketchesArgument, output: ListingOption = Listing.table) -> None:
    """Count the distinct values in the sketches' union.

    \b
    Example:
      hushql sketch estimate ours.sketch theirs.sketch --format json
    """
    import sketches
    from gateway.cli.sketch_files import read_sketch

    loaded = [read_sketch(file) for file in files]
    union = sketches.estimate(*loaded, names=list(map(str, files)))
    print_listing(output, asdict(union), _table([("union" if len(files) > 1 else str(files[0]), union)]))
    _qualify(union, loaded)


@app.command()
def overlap(first: SketchArgument, second: SketchArgument, output: ListingOption = Listing.table) -> None:
    """Count the values that are in both sketches.

    \b
    Example:
      hushql sketch overlap ours.sketch theirs.sketch
    """
    import sketches
    from gateway.cli.sketch_files import read_sketch

    loaded = [read_sketch(first), read_sketch(second)]
    found = sketches.overlap(*loaded, names=[str(first), str(second)])
    counts, sides = asdict(found), [(str(first), found.first), (str(second), found.second)]
    table = _table([("overlap", found.both), ("union", found.union), *sides])
    print_listing(output, {**counts.pop("both"), **counts}, table)
    _qualify(found.both, loaded)
    if found.both.interval[0] == 0 < found.both.interval[1]:
        tell("`hushql sketch size` shows whether more buckets would help.")


@app.command("import")
def import_presto(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The bytes of a Presto SfmSketch.")],
    value_type: Annotated[ValueType, typer.Option("--type", help="The type of the column it sketched.")],
    out: OutOption,
    epsilon: Annotated[
        Decimal | None, epsilon_option("--epsilon", "Only for a sketch without noise: add it now.")
    ] = None,
) -> None:
    """Read a sketch in Presto's format.

    \b
    Example:
      hushql sketch import presto.bin --type integer --out theirs.sketch
    """
    from gateway.cli.sketch_files import check_output, read_sketch, save_sketch
    from sketches import from_presto
    from sketches.sketch import flip_bitmap

    check_output(out, [file])
    imported = read_sketch(file, lambda data: from_presto(data, value_type))
    if epsilon is not None:
        if imported.q:
            raise BadInput(f"{file} has its noise already.", "Leave out --epsilon.")
        imported = flip_bitmap(imported.bits, imported.scheme, float(epsilon))
    save_sketch(imported, out)


@app.command("export")
def export_presto(file: SketchArgument, out: OutOption) -> None:
    """Write a sketch in Presto's format.

    \b
    Example:
      hushql sketch export ours.sketch --out presto.bin
    """
    from gateway.cli.sketch_files import check_output, read_sketch, write_output
    from sketches import to_presto

    check_output(out, [file])
    loaded = read_sketch(file)
    write_output(out, to_presto(loaded))
    tell(f"Wrote {out}.")
    if loaded.scheme.value_type == "id":
        tell("Whole numbers in it match Presto's BIGINT, and other ids its VARCHAR.")


def _table(counts: list[tuple[str, "Estimate"]]) -> str:
    rows = [[name, f"{each.estimate:,}", "{:,} to {:,}".format(*each.interval)] for name, each in counts]
    return grid(["values in", "estimate", "95% interval"], rows, right=[1, 2])


def _qualify(count: "Estimate", loaded: list["Sketch"]) -> None:
    if count.interval[0] == 0 < count.interval[1]:
        tell("Note: the interval reaches 0, so the noise is larger than this count.")
    if any(flip.values_per_person for each in loaded for flip in each.flips):
        tell("Note: each person's values were capped. This counts the values that were kept.")
    if any(each.q == 0 for each in loaded):
        tell("Warning: this sketch has no noise, so neither it nor this count is private.")
