"""Datasets, samplers, collation, and loaders without workers."""

import collections
import copy
import itertools

import numpy as np
import pytest

import cotan as ct
from cotan.utils import data
from cotan.utils.data import DataLoader, default_collate
from cotan.utils.data._utils.collate import default_collate_fn_map

Point = collections.namedtuple("Point", "x label")


class Stream(data.IterableDataset):
    def __init__(self, count):
        self.count = count

    def __iter__(self):
        return iter(range(self.count))

    def __len__(self):
        return self.count


def listed(loader):
    return [batch.tolist() for batch in loader]


def seeded(seed):
    return ct.Generator().manual_seed(seed)


@pytest.mark.parametrize("dataset", [range(5), Stream(5), ct.arange(5), np.arange(5)])
def test_batches(dataset):
    for options, expected in [
        ({}, [[0], [1], [2], [3], [4]]),
        ({"batch_size": 2}, [[0, 1], [2, 3], [4]]),
        ({"batch_size": 2, "drop_last": True}, [[0, 1], [2, 3]]),
        ({"batch_size": 5, "drop_last": True}, [[0, 1, 2, 3, 4]]),
        ({"batch_size": 9, "drop_last": True}, []),
    ]:
        loader = DataLoader(dataset, **options)
        assert listed(loader) == listed(loader) == expected
        assert len(loader) == len(iter(loader)) == len(expected)
    assert [int(sample) for sample in DataLoader(dataset, batch_size=None)] == [0, 1, 2, 3, 4]


def test_samplers_and_collate_fn_of_ones_own():
    words = {"a": "x", "b": "y", "c": "z"}
    assert list(DataLoader(words, 2, sampler="cab", collate_fn="".join)) == ["zx", "y"]
    assert listed(DataLoader(range(9), batch_sampler=[[8], [0, 3]])) == [[8], [0, 3]]
    rows = ct.arange(6).view(3, 2)
    assert listed(DataLoader(rows, 2, sampler=[(0, 1), (2, 0)])) == [[1, 4]]
    assert listed(DataLoader(rows, 1, sampler=[slice(1, 2)])) == [[[[2, 3]]]]


@pytest.mark.parametrize("indices", [[4, -1, 0, 4, 2], np.array([3, 1, 2]), ct.tensor([5, 0, 1])])
def test_batching_tensors_at_once_gives_what_stacking_gives(indices):
    whole = data.TensorDataset(ct.randn(3, 4, 6).permute(2, 1, 0), ct.arange(6) > 2)
    for dataset in (
        whole,
        data.Subset(whole, indices),
        data.Subset(data.Subset(whole, indices), [1]),
    ):
        slow = DataLoader(dataset, 2, collate_fn=lambda samples: default_collate(samples))  # noqa: PLW0108
        for batch, expected in zip(DataLoader(dataset, 2), slow, strict=True):
            assert type(batch) is list
            ct.testing.assert_close(batch, expected, rtol=0, atol=0)
            assert batch[0].is_contiguous()
    with pytest.raises(IndexError):
        next(iter(DataLoader(whole, sampler=[6])))


@pytest.mark.parametrize("base", [data.TensorDataset, data.Subset])
def test_a_subclass_that_changes_its_samples_is_asked_for_them(base):
    class Doubled(base):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)[0]

    values = ct.arange(3)
    args = (data.TensorDataset(values), range(3)) if base is data.Subset else (values,)
    assert listed(DataLoader(Doubled(*args), 3)) == [[0, 2, 4]]
    assert listed(DataLoader(data.Subset(Doubled(*args), [2, 1]), 3)) == [[4, 2]]


def test_getitems_reads_a_batch_at_once():
    class Table(data.Dataset):
        def __getitems__(self, indices):
            return [sum(indices)] * len(indices)

    assert listed(DataLoader(data.Subset(Table(), [1, 5, 7]), 2)) == [[6, 6], [7]]


def test_gradients_flow_through_a_batch():
    x = ct.ones(3, requires_grad=True)
    (batch,) = next(iter(DataLoader(data.TensorDataset(x), 3, sampler=[0, 0, 2])))
    batch.sum().backward()
    assert x.grad.tolist() == [2, 0, 1]


@pytest.mark.parametrize("own", [True, False])
def test_the_order_follows_from_the_generator_when_the_epoch_starts(own):
    generator = seeded(1) if own else ct.default_generator
    loader = DataLoader(range(50), 7, shuffle=True, generator=generator if own else None)
    state = generator.get_state()
    first, second = listed(loader), listed(loader)
    assert first != second
    assert sorted(itertools.chain(*first)) == list(range(50))
    generator.set_state(state)
    epoch = iter(loader)
    generator.manual_seed(99)
    assert listed(epoch) == first


def test_random_samplers():
    endless = data.RandomSampler(range(4), True, int(1e10))
    counts = collections.Counter(itertools.islice(endless, 8000))
    assert all(abs(counts[index] - 2000) < 200 for index in range(4))
    rounds = list(data.RandomSampler(range(5), num_samples=12))
    assert len(rounds) == 12
    assert sorted(rounds[:5]) == sorted(rounds[5:10]) == [0, 1, 2, 3, 4]
    odd = list(data.SubsetRandomSampler(range(1, 40, 2)))
    assert odd != sorted(odd) == list(range(1, 40, 2))
    counts = collections.Counter(data.WeightedRandomSampler([1, 0, 3], 4000))
    assert counts[1] == 0
    assert abs(counts[2] - 3000) < 150
    assert sorted(data.WeightedRandomSampler([1, 0, 3], 2, replacement=False)) == [0, 2]


def test_distributed_sampler():
    def shares(**options):
        return [list(data.DistributedSampler(range(7), 3, rank, **options)) for rank in range(3)]

    assert shares(shuffle=False) == [[0, 3, 6], [1, 4, 0], [2, 5, 1]]
    assert shares(shuffle=False, drop_last=True) == [[0, 3], [1, 4], [2, 5]]
    assert set(itertools.chain(*shares())) == set(range(7))
    sampler = data.DistributedSampler(range(40), 2, 0)
    first = list(sampler)
    sampler.set_epoch(1)
    assert list(sampler) != first


def test_joining_datasets():
    joined = data.ConcatDataset([[1, 2], [], [3]]) + data.Subset([4, 5], [1])
    assert list(joined) == [1, 2, 3, 5]
    assert (joined[-4], joined.datasets[0].cumulative_sizes) == (1, [2, 2, 3])
    chained = Stream(2) + Stream(3)
    assert (list(chained), len(chained)) == ([0, 1, 0, 1, 2], 5)
    assert data.StackDataset([1, 2], "ab")[1] == (2, "b")
    assert data.StackDataset(x=[1, 2], y="ab")[0] == {"x": 1, "y": "a"}


def test_random_split():
    parts = data.random_split(range(11), [0.3, 0.3, 0.4], seeded(0))
    assert [len(part) for part in parts] == [4, 3, 4]
    assert sorted(itertools.chain(*parts)) == list(range(11))
    again = data.random_split(range(11), [4, 3, 4], seeded(0))
    assert [part.indices for part in again] == [part.indices for part in parts]
    with pytest.warns(UserWarning, match="empty"):
        data.random_split(range(2), [0.9, 0.1])


def test_collate_keeps_a_samples_structure():
    samples = [
        collections.OrderedDict(
            point=Point(np.full(2, i, np.float32), i), pair=(0.1 * i, "ab"[i]), flag=[i > 0]
        )
        for i in range(2)
    ]
    batch = default_collate(samples)
    assert (type(batch), type(batch["point"])) == (collections.OrderedDict, Point)
    for found, dtype, values in [
        (batch["point"].x, ct.float32, [[0, 0], [1, 1]]),
        (batch["point"].label, ct.int64, [0, 1]),
        (batch["pair"][0], ct.float64, [0, 0.1]),
        (batch["flag"][0], ct.bool, [False, True]),
        (default_collate([np.int16(3), np.int16(4)]), ct.int16, [3, 4]),
        (default_collate([np.arange(2, dtype="u2")[::-1]]), ct.int32, [[1, 0]]),
    ]:
        assert (found.dtype, found.tolist()) == (dtype, values)
    assert batch["pair"][1] == ("a", "b")
    converted = data.default_convert({"a": (np.ones(1), "text", 3)})
    assert (converted["a"][0].dtype, converted["a"][1:]) == (ct.float64, ["text", 3])


def test_the_table_of_types_can_be_changed(monkeypatch):
    monkeypatch.setitem(default_collate_fn_map, ct.Tensor, lambda batch, **_: len(batch))
    assert list(DataLoader(data.TensorDataset(ct.ones(3)), 2)) == [[2], [1]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: default_collate([None]), TypeError, "NoneType"),
        (lambda: default_collate([np.array(["a"])]), TypeError, "numeric arrays"),
        (lambda: default_collate([[1], [1, 2]]), RuntimeError, "from 1 to 2 items"),
        (lambda: default_collate([np.ones(1), np.ones(2)]), RuntimeError, "shapes"),
        (lambda: default_collate([ct.ones(1), ct.ones(2)]), RuntimeError, "stack"),
        (lambda: data.TensorDataset(ct.ones(1), ct.ones(2)), ValueError, "same length"),
        (lambda: data.TensorDataset(np.ones(1)), TypeError, "must be a Tensor"),
        (lambda: data.ConcatDataset([Stream(1)]), TypeError, "ChainDataset"),
        (lambda: data.random_split(range(5), [2, 2]), ValueError, "add up"),
        (lambda: data.random_split(range(5), [7, -2]), ValueError, "add up"),
        (lambda: DataLoader([], shuffle=True), ValueError, "empty"),
        (lambda: DataLoader([1], 0), ValueError, "batch_size"),
        (lambda: DataLoader([1], 2.0), ValueError, "batch_size"),
        (lambda: DataLoader([1], num_workers=-1), ValueError, "num_workers"),
        (lambda: DataLoader([1], shuffle=True, sampler=[0]), ValueError, "shuffle"),
        (lambda: DataLoader([1], 2, batch_sampler=[[0]]), ValueError, "batch_size"),
        (lambda: DataLoader([1], None, drop_last=True), ValueError, "drop_last"),
        (lambda: DataLoader([1], persistent_workers=True), ValueError, "num_workers=0"),
        (lambda: DataLoader(Stream(1), shuffle=True), ValueError, "IterableDataset"),
        (lambda: setattr(DataLoader([1]), "batch_size", 2), ValueError, "cannot be changed"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_loader_can_be_copied():
    assert listed(copy.deepcopy(DataLoader(range(3), 2))) == [[0, 1], [2]]
