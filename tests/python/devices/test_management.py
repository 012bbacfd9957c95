"""Asking about devices, and the errors when they are mixed, missing or full."""

import json
import os
import subprocess
import sys
import time

import pytest

import cotan as ct
from cotan import accelerator
from cotan._devices import Event
from devices.placing import PLUGIN, ROOT, opened


def in_a_new_process(code, **variables):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python"), "COTAN_PLUGINS": ""} | variables
    command = [sys.executable, *(code if isinstance(code, list) else ["-c", code])]
    return subprocess.check_output(command, env=environment, text=True, timeout=120)


@pytest.fixture
def no_drivers(tmp_path):
    return {"CUDA_VISIBLE_DEVICES": "", "OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": ""}


@pytest.mark.parametrize(
    "mix",
    [
        lambda there, here: there + here,
        lambda there, here: here.add_(there),
        lambda there, here: there @ here,
        lambda there, here: ct.cat([here, there]),
        lambda there, here: ct.neg(there, out=here),
    ],
)
def test_mixing_devices_names_both_and_changes_nothing(device, mix):
    there, here = ct.tensor([1.0, 2.0], device=device), ct.tensor([3.0, 4.0])
    with pytest.raises(ct.DeviceError, match=f"same device.*{device} and cpu"):
        mix(there, here)
    assert ((there + here[0]).tolist(), here.tolist()) == ([4, 5], [3, 4])


def test_two_devices_of_one_kind_do_not_mix():
    first, second = (ct.ones(2, device=opened(name)) for name in ("toy:0", "toy:1"))
    with pytest.raises(ct.DeviceError, match="toy:0 and toy:1"):
        first + second
    assert (first.to(second) + second).tolist() == [2, 2]


def test_a_device_that_is_not_there(device):
    with pytest.raises(ct.DeviceError, match=f"{device.type}:99 is not available.*the last one"):
        ct.ones(1, device=f"{device.type}:99")
    with pytest.raises(NotImplementedError, match=f"'nosuch'.*{device.type}"):
        ct.ones(1).to("nosuch")


def test_without_drivers_the_cpu_still_works(no_drivers):
    code = """if True:
        import json, cotan as ct
        said = [ct.cuda.is_available(), ct.accelerator.is_available(), ct.cuda.memory_allocated()]
        ct.cuda.manual_seed_all(1), ct.cuda.synchronize(), ct.cuda.empty_cache()
        for call in ct.ones(1).cuda, ct.cuda.current_device, lambda: ct.ones(1, device="opencl"):
            try:
                call()
            except ct.DeviceError as error:
                said.append(str(error).partition(" is not available: ")[0])
        print(json.dumps([*said, ct.ones(2).sum().item(), ct.initial_seed() == 1]))
    """
    expected = [False, False, 0, "cuda:0", "cuda:0", "opencl:0", 2, False]
    assert json.loads(in_a_new_process(code, **no_drivers)) == expected


def test_info_says_why_a_device_is_missing(no_drivers):
    lines = in_a_new_process(["-m", "cotan", "info"], **no_drivers).splitlines()
    rows = dict(line.split(maxsplit=1) for line in lines)
    assert ct.get_isa() in rows["cpu"] and int(rows["threads"]) >= 1
    for kind in ("cuda", "opencl"):
        assert rows[kind].startswith("not available: ") and len(rows[kind]) > 30


def test_work_on_the_cpu_loads_no_driver():
    code = """if True:
        import cotan as ct, cotan.cuda, cotan.accelerator
        ct.nn.Linear(2, 2).to("cpu")(ct.ones(2, device="cpu")).sum().backward()
        print(open("/proc/self/maps").read())
    """
    libraries = in_a_new_process(code)
    assert "_C.abi3.so" in libraries
    assert not any(name in libraries for name in ("libcuda", "libnvrtc", "libOpenCL", "clblast"))


def test_running_out_of_memory(device):
    kept = ct.tensor([1.0, 2.0], device=device)
    accelerator.empty_cache()
    used, (_, total) = accelerator.memory_allocated(device), accelerator.get_memory_info(device)
    with pytest.raises(ct.OutOfMemoryError, match=str(device)):
        ct.empty(2**45, device=device)
    room = accelerator.memory_reserved(device) + 48 * 2**20
    accelerator.set_per_process_memory_fraction(room / total, device)
    try:
        large = ct.empty(8 * 2**20, device=device)
        with pytest.raises(ct.cuda.OutOfMemoryError, match=str(device)):
            large + large
        del large
        assert accelerator.memory_allocated(device) <= used
        assert ct.empty(10 * 2**20, device=device).device == device
    finally:
        accelerator.set_per_process_memory_fraction(1, device)
    assert (kept + kept).tolist() == [2, 4]


def test_memory_is_counted(device):
    accelerator.reset_peak_memory_stats(device)
    before = accelerator.memory_allocated(device)
    block = ct.empty(2**20, device=device)
    assert accelerator.memory_allocated(device) == before + block.nbytes
    del block
    assert accelerator.memory_allocated(device) == before
    assert accelerator.max_memory_allocated(device) == before + 2**22
    cached = accelerator.memory_reserved(device)
    accelerator.empty_cache()
    assert accelerator.memory_reserved(device) <= cached - 2**22


def test_the_accelerator_is_the_first_device_used():
    opened("toy")
    code = """if True:
        import cotan as ct
        from cotan import accelerator
        ct.ones(1, device="toy")
        with accelerator.device_index(1):
            print(ct.ones(1, device="toy").device, accelerator.current_device_index())
        print(accelerator.current_accelerator(), accelerator.device_count())
        print(ct.ones(1).to("toy").device)
    """
    assert in_a_new_process(code, COTAN_PLUGINS=str(PLUGIN)) == "toy:1 1\ntoy 2\ntoy:0\n"


def test_events_time_the_work_between_them(device):
    start, end = Event(device, enable_timing=True), Event(device, enable_timing=True)
    with pytest.raises(RuntimeError, match="record"):
        start.elapsed_time(end)
    began = time.perf_counter()
    start.record()
    time.sleep(0.01)
    accelerator.current_stream(device).record_event(end)
    assert 10 <= start.elapsed_time(end) <= 1000 * (time.perf_counter() - began)


def test_what_cuda_says_of_its_device():
    device = opened("cuda")
    found = ct.cuda.get_device_properties(0)
    assert (found.name, found.total_memory) == (
        ct.cuda.get_device_name(),
        ct.cuda.mem_get_info()[1],
    )
    assert found.major >= 5 and found.multi_processor_count > 0
    x = ct.cuda.FloatTensor([1, 2])
    assert x.device == ct.ones(1).cuda().device == device and isinstance(x, ct.cuda.FloatTensor)
    assert ct.ones(1).to(0).device == ct.nn.Linear(1, 1).cuda(0).weight.device == device
    assert ct.cuda.is_initialized() and ct.cuda.memory_allocated() > 0
