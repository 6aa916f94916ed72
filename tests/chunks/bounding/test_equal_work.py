"""One person's rows don't decide which passes are made over everybody else's."""

import itertools
import random

import numpy as np
import pyarrow as pa
import pytest

from chunks.bounding import grouping, picking
from chunks.bounding.grouping import find_keys, match_domain
from mechanisms.keys import WEIGHT_UNIT
from tests.support.rollups import MONTHS, Shop


def sizes_given_to(monkeypatch, module, name):
    sizes, plain = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda values, *more: sizes.append(len(values)) or plain(values, *more))
    return sizes


def test_a_person_with_too_many_groups_has_only_their_own_keys_hashed(tmp_path, monkeypatch):
    hashed = sizes_given_to(monkeypatch, picking, "hash_values")
    crowd = [(person, MONTHS[0], str(person), 1.0, 1) for person in range(300)]
    for own in (0, 5):
        hashed.clear()
        rows = crowd + [(-1, *row[1:]) for row in crowd[:own]]
        Shop(tmp_path).open_rows(rows).gather().key_weights(WEIGHT_UNIT, 3)
        assert set(hashed) == {own}


def test_one_person_s_new_keys_add_no_pass(monkeypatch):
    encoded, passes = sizes_given_to(monkeypatch, grouping, "encode"), set()
    for own in (0, 100):
        encoded.clear()
        table = pa.table(dict.fromkeys("abcd", np.append(np.arange(own), np.zeros(1000, np.int64))))
        find_keys([table])
        match_domain(table[-1:], [table], -1)
        passes.add(sum(size >= 1000 for size in encoded))
    assert len(passes) == 1


def test_a_list_of_keys_is_hashed_for_a_table_without_rows_too(monkeypatch):
    looked_up = sizes_given_to(monkeypatch, grouping.pc, "index_in")
    keys = pa.table(dict.fromkeys("ab", np.arange(300)))
    match_domain(keys, [keys[:1], pa.Table.from_batches([], keys.schema)], -1)
    assert looked_up == [1, 1, 1, 0, 0, 0]


@pytest.mark.parametrize("listed", [0, 1, 400])
def test_keys_of_several_columns_are_found_and_matched(listed):
    rng = random.Random(listed)
    rows = list({tuple(rng.choice([None, *range(60)]) for _ in "abcd") for _ in range(900)})
    rows += [*rows[:500], *itertools.product(*zip(*rows[:3], strict=True))]
    table = pa.table(list(zip(*rows, strict=True)), list("abcd"))
    keys, [numbers, none] = find_keys([table, table[:0]])
    assert len(keys) == len(set(rows)) and keys.take(numbers) == table and not len(none)
    assert not len(find_keys([table[:0]])[0])
    places = {row: place for place, row in enumerate(rows[:listed])}
    assert match_domain(table[:listed], [table], -1)[0].tolist() == [places.get(row, -1) for row in rows]
