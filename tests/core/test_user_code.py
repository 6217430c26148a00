"""All the state of a user's processor is in its cache key."""

import threading
from collections import defaultdict
from types import SimpleNamespace

import pytest
import torch

from polycorpus import CorpusProcessor, DNAProcessor


def shift_of(processor):
    return processor.shift


class Base(CorpusProcessor):
    kinds = ("dna",)

    def __init__(self, value):
        self.shift = value


class LocalNamesake(Base):
    def encode_row(self, row):
        shift = []
        shift.append(self.shift)
        return shift


class Growing(Base):
    def encode_row(self, row):
        self.shift.append(row)
        return len(self.shift)


class Counting(Base):
    def encode_row(self, row):
        self.shift += 1
        return self.shift


class SetFromOutside(DNAProcessor):
    def encode_row(self, row):
        return shift_of(self)


class WithFunc(Base):
    def __init__(self, value):
        self.shift, self.func = value, str.upper


class Network(torch.nn.Module):
    def __init__(self, value):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1, bias=False)
        torch.nn.init.constant_(self.layer.weight, value)


class Slotted:
    __slots__ = ("lock", "value")

    def __init__(self, value):
        self.lock, self.value = (each for each in ()), value


class Table(dict):
    pass


def with_shift(holder, value):
    holder.shift = value
    return holder


def holding_itself(value):
    items = [value]
    items.append(items)
    return items


MAKERS = {
    "local of the same name": LocalNamesake,
    "list that grows and is read": lambda value: Growing([value]),
    "counter that is read": Counting,
    "read by a helper": lambda value: with_shift(SetFromOutside(), value),
    "beside an attribute named func": WithFunc,
    "weights": lambda value: Base(Network(value)),
    "slots": lambda value: Base(Slotted(value)),
    "beside what cannot be pickled": lambda value: Base(
        SimpleNamespace(a=(x for x in ()), b=threading.Lock(), c=value)
    ),
    "attribute of a dict": lambda value: Base(with_shift(Table(), value)),
    "default of a dict": lambda value: Base(defaultdict(lambda: value)),
    "attribute of a function": lambda value: Base(with_shift(lambda: None, value)),
    "list that holds itself": lambda value: Base(holding_itself(value)),
}


@pytest.mark.parametrize("name", MAKERS)
def test_other_state_gives_another_key_and_equal_state_the_same(name):
    first, again, other = (MAKERS[name](value).fingerprint() for value in (1, 1, 2))
    assert first == again != other
