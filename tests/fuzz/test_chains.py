"""A few seconds of the chained fuzzer. benchmarks/fuzz_chains.py runs it at length."""

import ast
import random
import re
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

from rewriter import scalars
from rewriter.render import Renderer
from rewriter.scalars import coercion
from rewriter.tree import Call
from tests.support.fuzz.chain_queries import POSITIONS
from tests.support.fuzz.chain_values import Values
from tests.support.fuzz.chained import chain_fuzzer
from tests.support.fuzz.chains import Chain
from tests.support.fuzz.differences import DOCUMENTED
from tests.support.fuzz.edges import STORED, THROUGH_CASE
from tests.support.fuzz.steps import STEPS

LAST_MIDNIGHT = next(start for start in THROUGH_CASE if "24:00:00" in start)
YEAR_AND_A_HALF = ("CAST($ AS TIMESTAMP)", "year($)", "$ + 0.5")


@pytest.fixture(scope="module")
def fuzzer(tmp_path_factory):
    with chain_fuzzer(tmp_path_factory.mktemp("chains")) as running:
        yield running


def some_chain(rng, depth):
    chain = Chain.of(rng.choice(rng.choice([STORED, THROUGH_CASE])))
    while len(chain.steps) < depth:
        chain = chain.then(rng.choice(STEPS)) or chain
    return chain


def every_step_once(values):
    """On text, a number or a timestamp, whichever takes it first."""
    faults, left = [], set(STEPS)
    for start in map(Chain.of, "tis"):
        chains = [chain for step in STEPS if step in left and (chain := start.then(step))]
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
        unbound = [step for step in STEPS if not any(start.then(step) for start in starts)]
        Chain.of("i", "$ * j", "$ + 1", "$ % 7", "MIN($)")
    written = {
        node.name
        for file in Path(scalars.__file__).parent.glob("*.py")
        for node in ast.parse(file.read_text()).body
        if isinstance(node, ast.FunctionDef) and re.search(r"(?<!def )\bcall\(", ast.unparse(node))
    }
    assert (unbound, written - writers) == ([], set())


def test_every_excused_difference_is_in_the_docs():
    docs = (Path(__file__).parents[2] / "docs" / "sql.md").read_text()
    assert [words for words in DOCUMENTED if words not in docs] == []


def test_no_value_raises_or_leaves_its_range_or_differs_from_duckdb(fuzzer):
    rng = random.Random(0)
    faults = every_step_once(fuzzer.values)
    for depth in (1, 1, 2, 2):
        before = some_chain(rng, depth)
        faults += fuzzer.values.check(before, list(filter(None, map(before.then, rng.sample(STEPS, 40)))))
    assert not faults, "\n".join(faults)
    assert fuzzer.values.tally["values compared with DuckDB's"] > 10_000


@pytest.mark.parametrize("position", POSITIONS)
def test_one_person_changes_no_ending(fuzzer, position):
    rng = random.Random(position)
    chains = [Chain.of(LAST_MIDNIGHT, *YEAR_AND_A_HALF), some_chain(rng, 3)]
    assert not fuzzer.queries.check(position, chains, rng.getrandbits(32))
    assert fuzzer.queries.tally[position] == len(chains)


def test_the_fuzzer_sees_the_year_10000(fuzzer):
    pinned = Renderer.expr

    def raising(self, expr, *ties):
        return re.sub("^TRY_CAST", "CAST", pinned(self, expr, *ties))

    with patch.object(coercion, "within_years", lambda sql, _: sql):
        text = Chain.of("t")
        (fault,) = Values().check(text, [text.then(YEAR_AND_A_HALF[0])])
        assert "'10000-01-01 00:00:00'" in fault.partition(" outside ")[0]
        chain = Chain.of(LAST_MIDNIGHT, *YEAR_AND_A_HALF)
        assert not fuzzer.queries.check("summed value", [chain], 0)  # The pinning casts hold by themselves.
        with patch.object(Renderer, "expr", raising):
            for position in ("filter", "sealed sum"):
                (fault,) = fuzzer.queries.check(position, [chain], 0)
                assert "ConversionException" in fault
