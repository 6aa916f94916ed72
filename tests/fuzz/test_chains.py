"""A few seconds of the chained fuzzer. benchmarks/fuzz_chains.py runs it at length."""

import ast
import random
import re
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

from chunks.querying.engine import QuerySession
from rewriter import scalars
from rewriter.render import Renderer
from rewriter.scalars import coercion
from rewriter.tree import Call
from tests.support.fuzz.chain_queries import OPEN_AND_SEALED, POSITIONS, queries
from tests.support.fuzz.chain_values import DOCUMENTED, Values
from tests.support.fuzz.chains import DIALECT_STEPS, STEPS, Chain
from tests.support.fuzz.edges import STORED, THROUGH_CASE

LAST_MIDNIGHT = next(start for start in THROUGH_CASE if "24:00:00" in start)
YEAR_AND_A_HALF = ("CAST($ AS TIMESTAMP)", "year($)", "$ + 0.5")


@pytest.fixture(scope="module")
def asking(tmp_path_factory):
    with queries(tmp_path_factory.mktemp("chains")) as running:
        yield running


def some_chain(rng, depth):
    chain = Chain.of(rng.choice(rng.choice([STORED, THROUGH_CASE])))
    while len(chain.steps) < depth:
        chain = chain.extended(rng)
    return chain


def every_step_once(values):
    """On text, a number or a timestamp, whichever takes it first."""
    faults, left = [], {*STEPS, *DIALECT_STEPS}
    for start in map(Chain.of, "tisf"):
        chains = [chain for step in sorted(left) if (chain := start.then(step))]
        left -= {chain.steps[0] for chain in chains}
        faults += values.check(start, chains, totals=start.start == "i")
    return faults


def test_every_function_is_a_step():
    """A name in the rewriter's tables is a step at once, which must bind. New syntax must be reached too."""
    writers, build = set(), Call.__post_init__

    def watched(node):
        writers.add(sys._getframe(3).f_code.co_name)  # past __init__ and `call`
        build(node)

    with patch.object(Call, "__post_init__", watched):
        starts = [Chain.of(start) for start in ("t", "m", "s", "d", "i")]
        unbound = [step for step in (*STEPS, *DIALECT_STEPS) if not any(start.then(step) for start in starts)]
        Chain.of("i", "$ * j", "$ + 1", "$ % 7", "left(u, $)")
        Chain.of("f", "$ * $", "MIN($)")
        Chain.of("f", "/* postgres */ ROUND($)")
    written = {
        node.name
        for file in Path(scalars.__file__).parent.glob("*.py")
        for node in ast.parse(file.read_text()).body
        if isinstance(node, ast.FunctionDef) and re.search(r"(?<!def )\bcall\(", ast.unparse(node))
    }
    assert (unbound, written - writers) == ([], set())


def test_every_excused_difference_is_in_the_docs():
    docs = (Path(__file__).parents[2] / "docs/analysts/sql.md").read_text()
    assert [words for words in DOCUMENTED if words not in docs] == []


def test_no_value_raises_or_leaves_its_range_or_differs_from_duckdb():
    rng, values = random.Random(0), Values()
    faults = every_step_once(values)
    for depth in (1, 1, 2, 2):
        before = some_chain(rng, depth)
        faults += values.check(before, list(filter(None, map(before.then, rng.sample(STEPS, 40)))))
    assert not faults, "\n".join(faults)
    assert values.tally["values compared with DuckDB's"] > 10_000


@pytest.mark.parametrize("position", POSITIONS)
def test_one_person_changes_no_ending(asking, position):
    rng = random.Random(position)
    chains = [Chain.of(LAST_MIDNIGHT, *YEAR_AND_A_HALF), some_chain(rng, 2), some_chain(rng, 3)]
    assert not asking.check(position, chains, rng.getrandbits(32))
    assert asking.tally[f"executed: {position}"] == len(chains)


@pytest.mark.parametrize("position", OPEN_AND_SEALED)
def test_one_query_reads_open_rows_and_sealed_cells(asking, position):
    with patch.object(QuerySession, "gather", autospec=True, side_effect=QuerySession.gather) as gather:
        asking.check(position, [Chain.of("t", "length($)")], 0)
    releases = [call.args[1] for call in gather.call_args_list]
    assert len(releases) >= 2
    assert all(release.rows_sql and release.sealed for release in releases)


def test_one_person_stops_no_seal(asking):
    chains = [Chain.of(LAST_MIDNIGHT, *YEAR_AND_A_HALF), Chain.of("f", "$ * $"), Chain.of("i", "$ * j")]
    assert not asking.check_seal(chains, 0)
    assert asking.tally["executed: rollup"] == len(chains)


def test_the_fuzzer_sees_the_year_10000(asking):
    pinned = Renderer.expr

    def raising(self, expr, *ties):
        return re.sub(r"^(TRY\()?TRY_CAST", r"\1CAST", pinned(self, expr, *ties))

    with patch.object(coercion, "within_years", lambda sql, _: sql):
        text = Chain.of("t")
        (fault,) = Values().check(text, [text.then(YEAR_AND_A_HALF[0])])
        assert "'10000-01-01 00:00:00'" in fault.partition(" outside ")[0]
        # No other test asks for these, so no plan made with the fault is found in a cache, or left there.
        first, second = (Chain.of(LAST_MIDNIGHT, *YEAR_AND_A_HALF[:2], f"$ + {n}") for n in (0.4, 0.25))
        assert not asking.check("filter", [first], 0)  # The pinning casts hold by themselves.
        with patch.object(Renderer, "expr", raising):
            for position in ("filter", "aggregate within a person"):
                (fault,) = asking.check(position, [second], 0)
                assert "one person turned answered" in fault
                assert "run again guarded" in fault
