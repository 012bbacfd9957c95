"""A device's primitives against the CPU's, on random shapes and strides and past one group.

Each kernel compiles for each dtype, so all of the dtypes run only under `--device`.
"""

import numpy as np
import pytest

import cotan as ct

pytestmark = pytest.mark.usual_devices("opencl")
ops = ct._C.ops

FLOATS = [ct.float32, ct.float64, ct.float16, ct.bfloat16]
NUMBERS = [*FLOATS, ct.int64, ct.int32, ct.int16, ct.int8, ct.uint8]
EVERY = [*NUMBERS, ct.bool]
ROUNDING = {ct.float64: 1e-12, ct.float32: 2e-6, ct.float16: 1e-3, ct.bfloat16: 8e-3}
LINES = [(1, 1, 1), (3, 7, 1), (70, 33, 2), (2, 300, 35), (3, 1025, 1), (1, 5000, 2), (1, 70001, 1)]


class Trial:
    def __init__(self, device, is_whole):
        self.device, self.is_whole, self.random = device, is_whole, np.random.default_rng(0)

    def each(self, choices):
        return choices if self.is_whole else choices[:1]

    def below(self, high, low=0):
        return int(self.random.integers(low, high))

    def tensor(self, values, dtype):
        """With its axes in a random order in memory, and sometimes with gaps and an offset."""
        x = ct.tensor(np.asarray(values)).to(dtype)
        if x.ndim == 0 or self.below(3) == 0:
            return x
        order = self.random.permutation(x.ndim).tolist()
        room = ct.zeros([x.shape[axis] + self.below(2) for axis in order], dtype=dtype)
        room = room.permute(np.argsort(order).tolist())
        return room[tuple(slice(a - b, None) for a, b in zip(room.shape, x.shape))].copy_(x)

    def values(self, shape, dtype, specials=False):
        if not dtype.is_floating_point:
            high = 2 if dtype == ct.bool else 2**62 if self.below(2) else 100
            return self.tensor(self.random.integers(-high, high, shape), dtype)
        values = self.random.standard_normal(shape)
        if specials:
            rare = self.random.choice([np.nan, np.inf, -np.inf, 0.0, -0.0], shape)
            share = self.random.choice([0, 0.002, 0.3])
            values = np.where(self.random.random(shape) < share, rare, values.round(1))
        return self.tensor(values, dtype)

    def indices(self, low, high, shape):
        return self.tensor(self.random.integers(low, high, shape), ct.int64)

    def moved(self, x):
        if isinstance(x, list):
            return [self.moved(item) for item in x]
        if not isinstance(x, ct.Tensor):
            return x
        if x.numel() == 0:
            return x.to(self.device)
        span = x.storage_offset() + 1 + sum((n - 1) * s for n, s in zip(x.shape, x.stride()))
        memory = x.as_strided([span], [1], 0).to(self.device)
        return memory.as_strided(x.shape, x.stride(), x.storage_offset())

    def check(self, op, *args, rtol=0, atol=0):
        expected, actual = op(*args), op(*map(self.moved, args))
        if isinstance(expected, ct.Tensor):
            expected, actual = [expected], [actual]
        for want, got in zip(expected, actual, strict=True):
            assert got.device == self.device
            close = (rtol, atol) if want.is_floating_point() else (0, 0)
            ct.testing.assert_close(got.cpu(), want, rtol=close[0], atol=close[1], equal_nan=True)

    def check_error(self, op, *args):
        with pytest.raises(Exception) as expected:
            op(*args)
        with pytest.raises(expected.type) as actual:
            op(*map(self.moved, args))
        assert str(actual.value) == str(expected.value)


@pytest.fixture
def trial(device, request):
    if device.type not in ("cuda", "opencl"):
        pytest.skip("these are the GPU's kernels; test_lowered.py has a plug-in's routes")
    return Trial(device, bool(request.config.getoption("--device")))


@pytest.fixture
def whole_trial(trial):
    if not trial.is_whole:
        pytest.skip("it compiles many kernels, so it runs only with --device")
    return trial


def test_the_generator_gives_the_numbers_of_the_cpu(trial):
    key = ct.tensor([-0x123456789ABCDEF, 2**33 + 5])
    for size in ([], [3], [7, 1001]):
        for dtype in trial.each(FLOATS[:2]):
            trial.check(ops.random_uniform, key, size, dtype)
            trial.check(ops.random_normal, key, size, dtype, rtol=ROUNDING[dtype])
        for p in (0, 1e-12, 0.3, 1):
            trial.check(ops.random_mask, key, size, p)
        for low, high in [(-3, 9), (-(2**63), 2**63 - 1)]:
            trial.check(ops.random_integers, key, size, low, high)
    assert ct.arange(3000, device=trial.device).tolist() == list(range(3000))


def test_rejection_sampling(whole_trial):
    trial = whole_trial
    key, means = ct.tensor([7, 3]), trial.tensor(np.geomspace(0.05, 1e6, 600), ct.float64)
    trial.check(ops.random_poisson, means, key)
    trial.check_error(ops.random_poisson, ct.tensor([1, -2.5], dtype=ct.float64), key)
    trial.check(ops.random_gamma, means, key, rtol=1e-11)
    trial.check(ops.gamma_slope, means, ops.random_gamma(means, key), rtol=1e-8)
    trial.check_error(ops.random_gamma, ct.zeros(1, dtype=ct.float64), key)


def test_categories(whole_trial):
    trial = whole_trial
    for rows, categories, picks in [(1, 1, 1), (300, 5, 2), (3, 70, 20), (2, 40000, 300)]:
        weights = trial.values((rows, categories), ct.float32).abs()
        weights[:, 1::3] = 0
        shares = trial.tensor(trial.random.random((rows, picks)), ct.float64)
        for replacement in (False, True):
            trial.check(ops.pick_categories, weights, shares, replacement)
    for weights in ([1, 0.0], [0, 0.0], [1, np.nan], [np.inf, 1], [2, -1.0]):
        halves = ct.full((1, 2), 0.5, dtype=ct.float64)
        trial.check_error(ops.pick_categories, ct.tensor([weights]), halves, False)


def test_gather_and_scatter(trial):
    for dtype in trial.each(EVERY):
        for _ in range(25):
            shape = [trial.below(6, 1) for _ in range(trial.below(4, 1))]
            dim = trial.below(len(shape))
            picked = [trial.below(size + 1, 1) for size in shape]
            picked[dim] = [1, 9, 40, 2500][trial.below(4)]
            own = [size if trial.below(3) else 1 for size in picked]
            index = trial.indices(0, shape[dim], own).expand(picked)
            x, values = trial.values(shape, dtype), trial.values(picked, dtype)
            trial.check(ops.gather, x, dim, index)
            for accumulate in (False, True):
                trial.check(ops.scatter_values, x, dim, index, values, accumulate)


def test_take_and_put(trial):
    for dtype in trial.each(EVERY):
        for _ in range(25):
            shape = [[1, 3, 5, 16][trial.below(4)] for _ in range(trial.below(5, 1))]
            dim = trial.below(len(shape))
            picked = [[], [7], [3, 11], [2, 600]][trial.below(4)]
            indices = [
                trial.indices(-size, size, [n if trial.below(4) else 1 for n in picked])
                for size in shape[dim : dim + trial.below(3, 1)]
            ]
            args = trial.values(shape, dtype), indices, dim, True
            trial.check(ops.take_indexed, *args)
            values = trial.values(ops.take_indexed(*args).shape, dtype)
            for accumulate in (False, True):
                trial.check(ops.put_indexed, *args, values, accumulate)


def test_a_bad_index_writes_nothing(trial):
    index = trial.indices(0, 5, 3000)
    index[2345] = 5
    x = trial.values((4, 5), ct.float32)
    trial.check_error(ct.index_select, x, 1, index)
    trial.check_error(lambda x, i: x[i[:1] * 0, -2 * (i // 5) - 4], x, index)
    there = trial.moved(x)
    with pytest.raises(IndexError, match="index 5 is out of bounds for dimension 1 with size 5"):
        there.index_add_(1, trial.moved(index), trial.moved(ct.ones(4, 3000)))
    assert there.tolist() == x.tolist()


def test_a_write_reads_its_own_memory_as_it_was(whole_trial):
    trial = whole_trial

    def shuffled(x):
        x = x.clone()
        return ops.put_indexed(x, [x], 0, False, x, True), x.index_add_(0, x, x)

    trial.check(shuffled, trial.indices(0, 3000, 3000))


def test_folds(whole_trial):
    trial = whole_trial
    for dtype in [ct.float32, ct.float64, ct.int64]:
        for reduce in ["amax", "amin", "prod"]:
            if reduce == "prod" and dtype == ct.float32:  # the ops multiply in float64
                continue
            for count, rest in [(5, ()), (1500, ()), (40, (3,))]:
                x, values = (trial.values((n, *rest), dtype, True) for n in (30, count))
                for include_self in (False, True):
                    places = trial.indices(0, 30, count)
                    trial.check(ops.fold_at, x, places, values, reduce, include_self)


def random_windows(trial):
    kernel = [trial.below(5, 1), trial.below(12, 1)]
    padding = [trial.below(size // 2 + 1) for size in kernel]
    shape = [trial.below(4, 1), trial.below(30, 12), trial.below(50, 34)]
    return shape, kernel, [trial.below(5, 1), trial.below(5, 1)], padding


def with_gradient(op):
    def both(x, *args):
        x = x.detach().requires_grad_()
        y = op(x, *args)
        y = y if isinstance(y, ct.Tensor) else y[0]
        weights = ct.linspace(-1, 1, y.numel(), dtype=y.dtype, device="cpu").to(y.device)
        return y.detach(), ct.autograd.grad(y, x, weights.view(y.shape))[0]

    return both


def test_max_pooling(trial):
    for dtype in trial.each(NUMBERS):
        for _ in range(15):
            shape, *window = random_windows(trial)
            dilation = [trial.below(4, 1), trial.below(4, 1)] if trial.below(2) else [1, 1]
            args = trial.values(shape, dtype, True), *window, dilation, bool(trial.below(2))
            trial.check(ops.max_pool, *args)
            if dtype.is_floating_point:
                trial.check(with_gradient(ops.max_pool), *args)


def test_average_pooling(whole_trial):
    trial = whole_trial
    for dtype in FLOATS:
        close = {"rtol": ROUNDING[dtype], "atol": ROUNDING[dtype]}
        for _ in range(15):
            shape, *window = random_windows(trial)
            x = trial.values(shape, dtype)
            options = bool(trial.below(2)), bool(trial.below(2)), 7 * trial.below(2)
            trial.check(with_gradient(ops.avg_pool), x, *window, *options, **close)
            size = [[1, 2, 7, 61][trial.below(4)] for _ in range(2)]
            trial.check(with_gradient(ops.adaptive_avg_pool), x, size, **close)


def test_pooling_where_positions_pass_32_bits(whole_trial):
    trial = whole_trial
    x = trial.values((1, 2, 50000), ct.float32)
    trial.check(with_gradient(ops.adaptive_avg_pool), x, [1, 60001], rtol=2e-6, atol=2e-6)
    trial.check(with_gradient(ops.max_pool), x, [2, 5], [2**31 - 1, 3], [1, 2], [1, 1], True)


def test_sorting(trial):
    for dtype in trial.each(EVERY):
        for shape in LINES:
            x = trial.values(shape, dtype, True)
            for count in (None, 1, trial.below(shape[1] + 1)):
                trial.check(ops.sort_order, x, 1, bool(trial.below(2)), count)
            lines = x[..., 0].sort().values
            for right in (False, True):
                trial.check(ops.sorted_places, lines, x[..., -1], right)
                trial.check(ops.sorted_places, lines[0], x, right)


def test_extremes(trial):
    for dtype in trial.each(EVERY):
        for shape in [*LINES, (1100, 70, 32)]:
            for largest in (False, True):
                x = trial.values(shape, dtype, True)
                trial.check(ops.arg_extreme, x, 1, largest)
                trial.check(ops.running_extreme, x, 1, largest)


def test_running_sums(trial):
    for dtype in trial.each([*FLOATS, ct.int64]):
        rounding = ROUNDING.get(dtype, 0)
        for outer, length, inner in [*LINES, (1100, 70, 32)]:
            x = trial.values((outer, length, inner), dtype)
            trial.check(ops.cumulative_sum, x, 1, rtol=rounding, atol=1e-10 * (rounding > 0))
            factors = trial.values((outer, length - 1, inner), dtype)
            trial.check(ops.linear_scan, factors, x, 1, bool(trial.below(2)))


def test_nonzero(whole_trial):
    trial = whole_trial
    for shape in LINES:
        trial.check(ct.nonzero, trial.values(shape, ct.bool))
    trial.check_error(ops.nonzero_positions, ct.ones(100, dtype=ct.bool), 7)


def test_rare_functions(whole_trial):
    trial = whole_trial
    functions = [ct.nextafter, ct.igamma, ct.igammac, ct.hypot, ct.copysign, ct.special.zeta]
    for dtype in FLOATS:
        for op in functions:
            a, b = trial.values((30, 20), dtype, True), trial.values(20, dtype, True)
            trial.check(op, 3 * a, 3 * b, rtol=0 if op is ct.nextafter else ROUNDING[dtype])
    for dtype in NUMBERS[4:]:
        trial.check(ct.gcd, trial.values((30, 20), dtype), trial.values(20, ct.int8))


def test_linear_systems(whole_trial):
    trial = whole_trial
    close = {"rtol": 1e-8, "atol": 1e-9}
    for batch, size in [((), 0), ((), 1), ((300,), 3), ((2, 3), 17), ((), 70)]:
        a, b = (trial.values((*batch, size, n), ct.float64) for n in (size, 5))
        trial.check(ops.solve_square, a, b, True, **close)
        trial.check(ops.slogdet, a, **close)
        tame = a / (size + 1) + ct.eye(size)
        for upper in (False, True):
            trial.check(ops.solve_triangle, tame, b, upper, bool(trial.below(2)), **close)
        trial.check(ops.det, tame, **close)
        trial.check(ops.cofactors, tame, **close)
        for wide in (a[..., : size // 2], a[..., : size // 2, :]):
            trial.check(ct.linalg.lu, wide, **close)
        for upper in (False, True):
            spoiled = a @ a.mT + ct.eye(size) + (a.tril(-1) if upper else a.triu(1))
            trial.check(lambda x, upper=upper: ops.cholesky_ex(x, upper=upper), spoiled, **close)
    singular = ct.stack([ct.eye(20), ct.eye(20).roll(1, 0) * (ct.arange(20) != 18)]).double()
    trial.check_error(ops.solve_square, singular, singular, True)
    trial.check(ops.lu_factor_ex, singular)
    trial.check(ops.cofactors, singular, **close)
    trial.check_error(ct.linalg.cholesky, singular)
