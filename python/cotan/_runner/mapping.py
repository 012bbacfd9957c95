"""Makes `torch` and `torchvision` import Cotan, in this process and in its workers."""

from __future__ import annotations

import importlib
import importlib.util
import multiprocessing
import multiprocessing.spawn
import opcode
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any

from cotan import _runner
from cotan._runner import version

# For each of PyTorch's packages: Cotan's, and the release whose names it follows.
_PACKAGES = {"torchvision": ("cotan.vision", "0.28.0"), "torch": ("cotan", "2.13.0")}
_IMPORT_FROM = opcode.opmap["IMPORT_FROM"]

_explaining: set[str] = set()  # the modules that say what Cotan lacks


def _is_within(name: str, package: str) -> bool:
    return name == package or name.startswith(f"{package}.")


def _cotan_name(name: str) -> str | None:
    for theirs, (ours, _) in _PACKAGES.items():
        if _is_within(name, theirs):
            return ours + name.removeprefix(theirs)
    return None


def _torch_name(name: str) -> str:
    for theirs, (ours, _) in _PACKAGES.items():
        if _is_within(name, ours):
            return theirs + name.removeprefix(ours)
    return name


def _lacks(name: str) -> str:
    return f"Cotan lacks {_torch_name(name)}, which this program uses"


class _LackedDtype:
    """Libraries list the complex dtypes in their tables. No tensor has one, and no op takes one."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"torch.{self._name} (which Cotan lacks)"


def _exists(name: str) -> bool:
    return name in sys.modules or importlib.util.find_spec(name) is not None


class _Alias:
    """Finds and loads each of PyTorch's modules as another name for one of Cotan's."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        ours = _cotan_name(name)
        if ours is None:
            return None
        if not _exists(ours):
            raise ModuleNotFoundError(_lacks(name), name=name)
        return ModuleSpec(name, self, loader_state=ours)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        assert placeholder.__spec__ is not None
        # An import gives whatever it finds in sys.modules afterwards.
        module = importlib.import_module(placeholder.__spec__.loader_state)
        sys.modules[placeholder.__name__] = module
        if placeholder.__name__ in _PACKAGES:
            vars(module)["__version__"] = version.following(_PACKAGES[placeholder.__name__][1])
        if placeholder.__name__ == "torch":
            vars(module).update({name: _LackedDtype(name) for name in module._COMPLEX_NAMES})
        _explain_in_new_modules()


def _is_importing(frame: FrameType) -> bool:
    return frame.f_code.co_code[frame.f_lasti] == _IMPORT_FROM


def _explaining_getattr(module: ModuleType) -> Callable[[str], Any]:
    lazy = vars(module).get("__getattr__")

    def find(name: str) -> Any:
        try:
            if lazy is not None:
                return lazy(name)
        except AttributeError as error:
            if error.name not in (None, name):  # a failure while loading, not a missing name
                raise
        # PyTorch imports most of its submodules itself, and programs rely on that.
        inner = f"{module.__name__}.{name}"
        if name.isidentifier() and not name.startswith("__") and _exists(inner):
            return importlib.import_module(inner)
        # `from module import name` would replace the message of an AttributeError.
        if _is_importing(sys._getframe(2)):
            raise ImportError(_lacks(inner), name=_torch_name(module.__name__))
        raise AttributeError(_lacks(inner))

    def __getattr__(name: str) -> Any:
        value = find(name)
        _explain_in_new_modules()
        return value

    return __getattr__


def _explain_in_new_modules() -> None:
    for name, module in list(sys.modules.items()):
        is_new = name not in _explaining and _is_within(name, "cotan") and "._" not in name
        if is_new and not getattr(module.__spec__, "_initializing", False):
            _explaining.add(name)
            vars(module)["__getattr__"] = _explaining_getattr(module)
            vars(module).setdefault("__path__", [])  # so that _Alias is asked for its submodules


class _InstallsWhenUnpickled:
    def __reduce__(self) -> tuple[Callable[[], None], tuple[()]]:
        return install, ()


def _extend_to_workers() -> None:
    """A worker that is not forked unpickles its preparation, and then imports the script again."""
    preparation = multiprocessing.spawn.get_preparation_data

    def get_preparation_data(name: str) -> dict[str, Any]:
        return {**preparation(name), "cotan": _InstallsWhenUnpickled()}

    multiprocessing.spawn.get_preparation_data = get_preparation_data
    multiprocessing.set_forkserver_preload([])  # the server gets no preparation


def install() -> None:
    """Sets the mapping up, once."""
    if _runner.is_active:
        return
    _runner.is_active = True
    for name in [name for name in sys.modules if _cotan_name(name)]:
        del sys.modules[name]
    sys.meta_path.insert(0, _Alias())
    _extend_to_workers()
