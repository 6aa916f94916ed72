"""Keeps the policy's `sketches`: one flipped sketch of the rows that a run erases, to share with a partner.

Privacy: a subject keeps at most `cap` values, chosen from their own rows, and a value sets one bit. So the
bitmap has sensitivity `cap`, whoever knows the key. It is flipped in memory, and only that is written. Every
run gets a sketch, with rows or without, and nothing else in its file depends on them.
"""

from datetime import date

from chunks.bounding.row_engine import RowEngine
from chunks.sealing.commit import Kept
from chunks.sealing.shares import Claim
from chunks.sealing.workspace import Workspace
from chunks.store.catalog import SketchRun
from chunks.store.report import counted
from mechanisms import measurements
from mechanisms.allowance import Allowance
from mechanisms.bounded import Bounded
from mechanisms.flipping import flip_chance, random_label
from policy.errors import BadInput
from rewriter.shared_sketches import plan_sketch, sketches_of
from sketches.building import MAX_KEY_BYTES, exact_bitmap, hash_under, scheme_of, secret_of
from sketches.envelope import to_bytes
from sketches.sketch import Flip, Sketch
from sketches.values import as_column


def sketch_keepers(work: Workspace, table: str, chunks: frozenset[date], source: str) -> list["SketchKeeper"]:
    """`source` is what follows FROM for the rows being sealed, and `chunks` is their public period."""
    return [SketchKeeper(work, name, chunks, source) for name in sketches_of(work.policy, table)]


def check_sketch_keepers(work: Workspace) -> None:
    """Finds when rows arrive what would stop their seal, which may be due long after."""
    for table in work.new:
        sketch_keepers(work, table, frozenset(), "")


class SketchKeeper:
    claim = Claim(0)
    """It has an epsilon of its own, which both parties have agreed on."""

    def __init__(self, work: Workspace, name: str, chunks: frozenset[date], source: str) -> None:
        self._work, self._chunks, self._source = work, chunks, source
        self._plan = plan_sketch(name, work.contents.facts(work.policy, work.today))
        self.spec = self._plan.spec
        self._secret = self._read_key(self.spec.key) if self.spec.key else None

    def keep(self, rows: RowEngine, allowance: Allowance) -> Kept:
        name, spec, report = self._plan.name, self.spec, self._work.report
        ranked = self._plan.ranked_sql(self._source)
        values = as_column(rows.fetch(f"SELECT DISTINCT v FROM ({ranked}) WHERE n <= {spec.cap}")["v"])
        scheme = scheme_of(self._secret, spec.type, spec.buckets, spec.precision)
        exact = exact_bitmap(hash_under(self._secret, values, spec.type), scheme.shape)
        [bits], per_bit = measurements.flip_bits(Bounded([exact], spec.cap), allowance)
        is_id = spec.column == self._work.policy.id_column(spec.table)  # Then no cap can leave anything out.
        flips = (Flip(random_label().hex(), None if is_id else spec.cap),)
        file = self._work.scratch / f"{name}.sketch"
        file.write_bytes(to_bytes(Sketch.of_bits(scheme, flip_chance(per_bit), bits, flips)))

        report.events.append(
            f"Sketch {name}: {counted(len(values), 'value')}, flipped at epsilon {spec.epsilon}."
        )
        if over := rows.fetch(f"SELECT count(*) FROM ({ranked}) WHERE n > {spec.cap}")[0][0].as_py():
            report.warnings.append(f"sketch {name} leaves out {counted(over, 'value')} beyond its `cap`.")
        counts = spec.column + (f" WHERE {spec.where}" if spec.where else "")
        return Kept(SketchRun(name, spec.table, counts, self._chunks), file)

    def _read_key(self, name: str) -> bytes:
        path = self._work.home.path / name
        try:
            with path.open("rb") as file:
                key = file.read(MAX_KEY_BYTES + 1)
        except OSError as error:
            raise BadInput(
                f"The sketch {self._plan.name} needs the key in {path}: {error.strerror}.",
                "Put the key that you share with the partner there. Nothing was changed.",
            ) from error
        if len(key) > MAX_KEY_BYTES:
            raise BadInput(f"{path} is too large for a key.", "`hushql sketch key` makes one.")
        return secret_of(key)
