"""What programs ask in passing about devices, processes and switches."""

import pytest

import cotan as ct
from cotan import nn


def test_what_cotan_lacks_says_so():
    absent = [ct.mps, ct.xpu]
    absent += [ct.backends.cudnn, ct.backends.mps, ct.backends.mkl, ct.backends.mkldnn]
    assert not any(module.is_available() for module in absent)
    assert ct.cpu.is_available()
    with pytest.raises(ValueError, match="back end is 'mpi', not 'gloo'"):
        ct.distributed.init_process_group("gloo")
    with pytest.raises(ValueError, match="call init_process_group"):
        ct.distributed.get_rank()


def test_switches_keep_their_settings():
    ct.set_float32_matmul_precision("high")
    ct.use_deterministic_algorithms(True)
    assert ct.get_float32_matmul_precision() == "high"
    assert ct.are_deterministic_algorithms_enabled()
    ct.set_float32_matmul_precision("highest")
    ct.use_deterministic_algorithms(False)
    with pytest.raises(ValueError, match="'low'"):
        ct.set_float32_matmul_precision("low")


def test_wrappers_run_the_module_as_it_is():
    net, x = nn.Linear(2, 2), ct.ones(2)
    wrapped = nn.DataParallel(ct.jit.script(net))
    assert ct.equal(wrapped(x), net(x))
    assert list(wrapped.state_dict()) == ["module.weight", "module.bias"]
