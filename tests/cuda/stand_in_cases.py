"""The CUDA dialect beside the CPU. These need the stand-in, so test_cuda.py runs them."""

import copy
import ctypes
import gc
import itertools
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import cotan as ct
from cotan import nn
from cotan.nn import functional as F
from cotan.testing import assert_close

FLOATS = [ct.float16, ct.bfloat16, ct.float32, ct.float64]
CUBLAS_NOT_SUPPORTED, CUBLAS_EXECUTION_FAILED = 15, 13
CUDNN_NOT_SUPPORTED, CUDNN_EXECUTION_FAILED = 3000, 5000


class Counts(ctypes.Structure):
    names = (
        "launches",
        "graph_launches",
        "gemms",
        "convolutions",
        "plans",
        "allocations",
        "graphs",
    )
    _fields_ = tuple((name, ctypes.c_long) for name in names)


driver = ctypes.CDLL("libcuda.so.1")
counts = Counts.in_dll(driver, "stand_in_counts")
library_answer = ctypes.c_int.in_dll(driver, "stand_in_library_answer")


def current_context():
    context = ctypes.c_void_p()
    driver.cuCtxGetCurrent(ctypes.byref(context))
    return context.value


@pytest.fixture(autouse=True)
def afresh():
    ct.manual_seed(0)
    counts.launches = counts.graph_launches = counts.gemms = counts.convolutions = counts.plans = 0
    yield
    library_answer.value = 0
    ct.cuda.synchronize()
    assert current_context() is None


def whole_numbers(*shape, dtype=ct.float32):
    """Small enough that their sums of products are exact in every float type."""
    return ct.randint(-2, 3, shape).to(dtype)


def assert_same(on_card, on_cpu):
    assert on_card.device.type == "cuda"
    assert_close(on_card.cpu(), on_cpu, rtol=0, atol=0)


def output_of(program, **settings):
    """Of a new process, in which `attempt` prints the error of a function that fails."""
    start = (
        "import ctypes, cotan as ct\n"
        "def attempt(function):\n"
        "    try: function()\n"
        "    except ct.DeviceError as error: print(error)\n"
    )
    environment = os.environ | settings
    environment["PYTHONPATH"] += os.pathsep + str(Path(ct.__file__).parents[1])
    command = [sys.executable, "-c", start + program]
    return subprocess.check_output(command, env=environment, text=True)


# ---- Opening ----


def test_the_libraries_come_from_the_wheels():
    assert ct.cuda.device_count() == 2
    assert ct.cuda.get_device_name(1) == "Stand-in 1"
    mapped = Path("/proc/self/maps").read_text()
    assert set(re.findall(r"(\w+)/lib/(lib(?:cublas|cudnn))", mapped)) == {
        ("stand_in", "libcublas"),
        ("stand_in", "libcudnn"),
    }


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (
            {"STAND_IN_CARDS": "0", "CUDA_VISIBLE_DEVICES": ""},
            "no GPU, and CUDA_VISIBLE_DEVICES is",
        ),
        ({"STAND_IN_VERSION": "11080"}, "driver is for CUDA 11.8, and 12 is needed"),
        ({"STAND_IN_CAPABILITY": "35"}, "is too new for a card of capability 3.5"),
    ],
)
def test_an_unusable_machine_says_why(settings, reason):
    assert reason in output_of("attempt(lambda: ct.empty(1, device='cuda'))", **settings)


def test_a_cudnn_for_another_cuda_is_left_out_and_named():
    program = (
        "x = ct.tensor([[[[3.0]]]]).cuda()\n"
        "print(ct.cuda.get_device_name(), ct.nn.functional.conv2d(x, x).item())"
    )
    expected = "Stand-in 0, no cuDNN (built for another CUDA) 9.0\n"
    assert output_of(program, STAND_IN_CUDNN_VERSION="14000") == expected


def test_a_card_that_nvrtc_knows_gets_a_cubin():
    """The stand-in loads it, and refuses only the launch."""
    program = "attempt(lambda: ct.tensor([1.0]).cuda().neg())"
    assert "cuLaunchKernel" in output_of(program, STAND_IN_CAPABILITY="90")


def test_a_crash_of_the_card_is_an_error_that_says_it_lasts():
    program = (
        "x = ct.tensor([1.0]).cuda()\n"
        "ctypes.c_int.in_dll(ctypes.CDLL('libcuda.so.1'), 'stand_in_lasting_error').value = 700\n"
        "attempt(x.item); attempt(x.neg); del x; ct.cuda.empty_cache(); print(ct.ones(2).sum())"
    )
    first, second, last = output_of(program).splitlines()
    assert all("CUDA cannot be used again in this process" in line for line in (first, second))
    assert last == "tensor(2.)"


# ---- Contexts, memory and order ----


def test_the_hosts_context_stays_current_and_any_thread_may_call():
    x = whole_numbers(4, 4)
    theirs = ctypes.c_void_p()
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(theirs), 1)
    driver.cuCtxPushCurrent_v2(theirs)
    on_card = x.cuda()
    with ThreadPoolExecutor(1) as pool:
        product = pool.submit(lambda: on_card @ on_card).result()
    assert_same(product + on_card, x @ x + x)
    assert current_context() == theirs.value
    driver.cuCtxPopCurrent_v2(ctypes.byref(theirs))


def test_each_card_has_its_own_context_and_handles():
    x = whole_numbers(4, 4)
    first = x.cuda(0) @ x.cuda(0) + x.cuda(0)
    second = first.to("cuda:1") @ x.cuda(1) + x.cuda(1)
    assert_same(second, (x @ x + x) @ x + x)


def test_uploads_keep_their_values_as_the_stages_go_round():
    source = np.empty(3_000_001, np.int32)
    sizes = [1, 100, 2**19 - 1, 2**19, 2**19 + 1, 3_000_001, 7] * 2
    uploads = []
    for turn, size in enumerate(sizes):
        source[:size] = np.arange(turn, turn + size)
        uploads.append(ct.from_numpy(source[:size]).cuda())
    source[:] = -1
    for turn, (size, upload) in enumerate(zip(sizes, uploads)):
        np.testing.assert_array_equal(upload.cpu().numpy(), np.arange(turn, turn + size))


def test_memory_goes_back_only_after_the_work_that_uses_it():
    x = whole_numbers(300)
    result = (x.cuda() + x.cuda()) + x.cuda()
    before = counts.allocations
    ct.cuda.empty_cache()
    assert counts.allocations < before
    assert_same(result, 3 * x)


def test_work_goes_on_after_the_card_is_full():
    x = whole_numbers(300)
    on_card = x.cuda()
    with pytest.raises(ct.OutOfMemoryError, match="cuda:0 is out of memory"):
        ct.empty(3 << 30, dtype=ct.uint8, device="cuda")
    assert_same(on_card + on_card, 2 * x)


def test_cublas_starts_on_a_card_that_the_cache_has_filled():
    program = (
        "x = ct.tensor([[3.0]]).cuda(); ct.empty(40 << 20, dtype=ct.uint8, device='cuda')\n"
        "print((x @ x).item())"
    )
    assert output_of(program, STAND_IN_BYTES=str(64 << 20)) == "9.0\n"


# ---- The CUDA half of the prelude ----


@pytest.mark.parametrize("dtype", [ct.float16, ct.bfloat16])
def test_halves_convert_as_on_the_cpu(dtype):
    every = ct.arange(-(2**15), 2**15, 7).to(ct.int16).view(dtype)
    between = ct.cat([every.float() * factor for factor in (1, 1 + 2**-8, 1 + 2**-11)])
    assert_close(every.cuda().float().cpu(), every.float(), rtol=0, atol=0, equal_nan=True)
    assert_close(between.cuda().to(dtype).cpu(), between.to(dtype), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("shape", [(40, 3), (9, 33), (3, 700), (1, 20_000)])
def test_reductions_shuffle_within_and_across_warps(shape):
    x = whole_numbers(*shape)
    assert_same(x.cuda().sum(1), x.sum(1))


@pytest.mark.parametrize(("shape", "dim"), [((5, 20), 1), ((2, 3000), 1), ((300, 6), 0)])
def test_hand_kernels_shuffle_along_any_axis(shape, dim):
    x = ct.randn(shape)
    assert_close(x.cuda().logsumexp(dim).cpu(), x.double().logsumexp(dim).float())


def test_a_fault_is_reported_once():
    x = ct.tensor([6, 4]).cuda()
    with pytest.raises(Exception, match="division by zero"):
        x // ct.tensor([3, 0]).cuda()
    assert (x // ct.tensor([3, 4]).cuda()).tolist() == [2, 1]


# ---- cuBLAS ----

LAYOUTS = [
    lambda x: x,
    lambda x: x.mT.contiguous().mT,
    lambda x: ct.cat([x, x], -1)[..., : x.shape[-1]],
]


def placed_alike(x):
    """On the card, with the same strides."""
    span = 1 + sum((size - 1) * step for size, step in zip(x.shape, x.stride()))
    return x.as_strided([span], [1]).cuda().as_strided(x.shape, x.stride())


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("batches", [((), ()), ((2,), (2,)), ((), (2,))])
def test_products_in_every_layout(dtype, batches):
    for left, right in itertools.product(LAYOUTS, LAYOUTS):
        a = left(whole_numbers(*batches[0], 3, 5, dtype=dtype))
        b = right(whole_numbers(*batches[1], 5, 4, dtype=dtype))
        assert_same(placed_alike(a) @ placed_alike(b), a @ b)
    assert counts.gemms == len(LAYOUTS) ** 2


@pytest.mark.parametrize("dtype", [ct.bfloat16, ct.float64])
def test_a_product_is_added_to_the_bias(dtype):
    operands = [whole_numbers(*shape, dtype=dtype) for shape in [(3, 5), (4, 5), (4,)]]
    assert_same(F.linear(*(each.cuda() for each in operands)), F.linear(*operands))
    assert counts.gemms == 1


def test_a_product_that_cublas_lacks_is_ours_and_one_that_fails_is_an_error():
    x = whole_numbers(4, 4)
    library_answer.value = CUBLAS_NOT_SUPPORTED
    assert_same(x.cuda() @ x.cuda(), x @ x)
    library_answer.value = CUBLAS_EXECUTION_FAILED
    with pytest.raises(ct.DeviceError, match="matmul: cublasGemmEx"):
        x.cuda() @ x.cuda()


# ---- cuDNN ----


def convolved(device, x, weight, bias, grad):
    x, weight = (each.to(device).requires_grad_() for each in (x, weight))
    y = F.conv2d(x, weight, bias.to(device), (2, 1), (1, 2), (1, 3), groups=2)
    return y.detach(), *ct.autograd.grad(y, [x, weight], grad.to(device))


def convolution_operands(batch, dtype=ct.float32):
    shapes = [(batch, 4, 6, 7), (6, 2, 3, 2), (6,), (batch, 6, 3, 8)]
    return [whole_numbers(*shape, dtype=dtype) for shape in shapes]


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_convolution_and_its_gradients_are_planned_once(dtype):
    for _ in range(2):
        operands = convolution_operands(2, dtype)
        for on_card, on_cpu in zip(convolved("cuda", *operands), convolved("cpu", *operands)):
            assert_same(on_card, on_cpu)
    assert (counts.plans, counts.convolutions) == (3, 6)


def test_the_gradient_of_few_weights_over_many_pixels_is_ours():
    x, weight = whole_numbers(1, 1, 64, 65), whole_numbers(1, 1, 1, 2)
    grads = []
    for device in ("cuda", "cpu"):
        own = weight.to(device).requires_grad_()
        grads += ct.autograd.grad(F.conv2d(x.to(device), own).sum(), own)
    assert_same(*grads)
    assert counts.convolutions == 1


def test_old_plans_give_way():
    weight = whole_numbers(1, 1, 1, 2)
    for width in [*range(2, 300), 2, 299]:
        x = whole_numbers(1, 1, 1, width)
        assert_same(F.conv2d(x.cuda(), weight.cuda()), F.conv2d(x, weight))
    assert (counts.plans, counts.convolutions) == (299, 300)


def test_a_convolution_that_cudnn_lacks_is_ours_and_one_that_fails_is_an_error():
    operands = convolution_operands(1)
    library_answer.value = CUDNN_EXECUTION_FAILED
    with pytest.raises(ct.DeviceError, match="cuDNN failed"):
        convolved("cuda", *operands)
    library_answer.value = CUDNN_NOT_SUPPORTED
    for on_card, on_cpu in zip(convolved("cuda", *operands), convolved("cpu", *operands)):
        assert_same(on_card, on_cpu)


# ---- Graphs ----


def training_step(model):
    optimizer = ct.optim.AdamW(model.parameters(), lr=0.05)

    def step(x, target):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), target)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def test_a_compiled_training_step_is_recorded_and_replayed():
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Tanh(), nn.Flatten(), nn.Linear(18, 3)).double()
    moved = copy.deepcopy(model).cuda()
    step, compiled = training_step(model), ct.compile(training_step(moved))
    for turn in range(10):
        x, target = ct.randn(4, 1, 5, 5, dtype=ct.float64), ct.randint(3, (4,))
        before = (counts.graph_launches, counts.gemms, counts.convolutions)
        assert_close(compiled(x.cuda(), target.cuda()).cpu(), step(x, target), rtol=1e-9, atol=0)
        if turn % 2:
            ct.cuda.empty_cache()  # which must not take a graph's workspace
    assert (counts.graph_launches - 1, counts.gemms, counts.convolutions) == before
    assert min(before) > 0
    for ours, theirs in zip(moved.parameters(), model.parameters()):
        assert_close(ours.cpu(), theirs, rtol=1e-9, atol=1e-12)
    del compiled
    gc.collect()
    ct.cuda.synchronize()
    assert counts.graphs == 0


@pytest.mark.parametrize("product", [ct.matmul, F.linear, F.conv2d])
def test_after_a_fault_in_a_replay_the_libraries_change_no_tensor(product):
    table, weight, state = (whole_numbers(4, 4, 4, 4).cuda() for _ in range(3))
    weight = weight[:, :, :1, :1].contiguous() if product is F.conv2d else weight[0, 0]
    index = ct.arange(4).cuda()

    @ct.compile
    def step(scale):
        state.copy_(product(table.index_select(0, index) * scale, weight))

    for _ in range(4):
        step(ct.tensor(1.0))
    assert counts.graph_launches > 0
    state.fill_(7)
    index[2] = 4
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        step(ct.tensor(1.0))
    assert_same(state, ct.full((4, 4, 4, 4), 7.0))
