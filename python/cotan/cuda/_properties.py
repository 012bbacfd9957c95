"""What NVIDIA's driver says of a device. The library has loaded and started it already."""

from __future__ import annotations

from typing import NamedTuple

from cotan import _placement
from cotan._C import devices
from cotan._errors import DeviceError

_MULTIPROCESSOR_COUNT, _MAJOR, _MINOR = 16, 75, 76  # of CUdevice_attribute


class Properties(NamedTuple):
    """A CUDA device's name, compute capability, bytes of memory and multiprocessors."""

    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int


def _ask(function: str, *arguments: int) -> int:
    import ctypes  # here, since nearly every script imports `cuda`

    answer = ctypes.c_int()
    if status := ctypes.CDLL("libcuda.so.1")[function](ctypes.byref(answer), *arguments):
        raise DeviceError(f"get_device_properties: {function} failed with error {status}")
    return answer.value


def properties(device: _placement.device) -> Properties:
    found = _placement.device_id("get_device_properties", _placement.cuda_device(device))
    handle = _ask("cuDeviceGet", devices.opened()[found].index or 0)
    major, minor, processors = (
        _ask("cuDeviceGetAttribute", attribute, handle)
        for attribute in (_MAJOR, _MINOR, _MULTIPROCESSOR_COUNT)
    )
    total = devices.get_usage(found)["total"]
    return Properties(devices.description(found), major, minor, total, processors)
