"""The index against comparing every pair."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from polycorpus.builders.engine.near import index
from polycorpus.builders.engine.near.sketches import TOKENS, shared_tokens

compare = partial(shared_tokens, least=8)


def index_of(tokens, compare):
    exact = np.unique(tokens, axis=0, return_inverse=True)[1].astype(np.uint64) + 1
    table = SimpleNamespace(stored=np.arange(len(tokens)), tokens=tokens, details=tokens.view(np.uint8))
    return index.Index(table, compare, exact)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("among", [None, 0, 70])
def test_it_finds_what_comparing_every_pair_does(seed, among, monkeypatch):
    monkeypatch.setattr(index, "_SLAB_TOKENS", 3 + 50 * seed)
    monkeypatch.setattr(index, "_BLOCK", 1 + 5 * seed)
    random = np.random.default_rng(seed)
    tokens = random.integers(0, 2**32, (50, TOKENS), np.uint32).repeat(4, 0)
    changed = random.random(tokens.shape) < random.uniform(0.2, 0.8, (200, 1))
    tokens[changed] = random.integers(0, 2**32, changed.sum(), np.uint32)
    order, salts = random.permutation(200), random.integers(0, 1 + seed % 2, 200, np.uint64)
    expected = {}
    for rank, ours in list(enumerate(order))[among:]:
        earlier = [each for each in order[: rank if among is None else among] if salts[each] == salts[ours]]
        if near := {each: n for each in earlier if (n := len(set(tokens[ours]) & set(tokens[each]))) >= 8}:
            expected[ours] = near
    found = dict(index_of(tokens, compare).matches(order, among=among, salts=salts))
    assert {ours: {each: bits.bit_count() for each, bits in near.items()} for ours, near in found.items()} == expected
    assert list(found) == list(expected) and (expected or among == 0)


def test_a_crowd_of_near_sketches_costs_a_few_comparisons_each():
    tokens, pairs = np.tile(np.arange(TOKENS, dtype=np.uint32), (5000, 1)), []
    tokens[:, 0] = np.arange(100, 5100)

    def counted(ours, theirs):
        pairs.append(len(ours))
        return compare(ours, theirs)

    assert len(list(index_of(tokens, counted).matches(np.arange(5000)))) == 4999
    assert sum(pairs) <= 5 * 5000
