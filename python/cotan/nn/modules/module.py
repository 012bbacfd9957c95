"""The base class of layers and models."""

from __future__ import annotations

import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

import cotan as ct
from cotan import Tensor
from cotan._C import is_tracing, note_module_change, traced
from cotan._gradients import clear_gradients
from cotan._legacy import device_of_type, dtype_of_type
from cotan._placement import cuda_device
from cotan._spellings import accepts_spellings
from cotan.nn._bprop import call_with_bprop
from cotan.nn._hooked_call import call_with_hooks
from cotan.nn._hooks import HOOK_DICTS, HookOwner
from cotan.nn._hooks import register_module_forward_hook as register_module_forward_hook
from cotan.nn._hooks import register_module_forward_pre_hook as register_module_forward_pre_hook
from cotan.nn._hooks import register_module_full_backward_hook as register_module_full_backward_hook
from cotan.nn._hooks import (
    register_module_full_backward_pre_hook as register_module_full_backward_pre_hook,
)
from cotan.nn._loading import EXTRA_STATE, IncompatibleKeys, load_own_state, load_state
from cotan.nn._members import members_property
from cotan.nn.parameter import Buffer, Parameter, is_lazy

__all__ = ["Module"]

# The attributes that list a module's members of each kind, in order.
_PARAMETERS, _BUFFERS, _MODULES = "_own_parameters", "_own_buffers", "_own_modules"
_KINDS = {_PARAMETERS: "parameter", _BUFFERS: "buffer", _MODULES: "submodule"}

_IncompatibleKeys = IncompatibleKeys  # PyTorch's name


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _has_builtin_forward(module: Module) -> bool:
    return str(getattr(module.forward, "__module__", None)).startswith("cotan.nn.modules.")


class Module(HookOwner):
    """A layer or a model: parameters, buffers and submodules, and a `forward` that uses them.

    Assigning a `Parameter`, a `Buffer` or a `Module` to an attribute registers it.

        class Scale(nn.Module):
            def __init__(self):
                super().__init__()
                self.weight = nn.Parameter(ct.ones(3))

            def forward(self, x):
                return x * self.weight

    A method `bprop(self, x1, ..., xn, out, dout)` replaces the derivative of `forward`. It returns
    one gradient per input, and then one per trainable parameter in the order of `parameters()`.
    `None` stands for no gradient. `out` and `dout` are tuples when the output is. Higher
    derivatives differentiate `bprop` itself. Its inputs and `out` have their values from the call,
    but a parameter that it reads has its value at the time of the backward pass.

    A subclass that defines `get_extra_state()` and `set_extra_state(state)` has that object saved
    by `state_dict` and restored by `load_state_dict`.
    """

    # Each member is both in the list of its kind and an ordinary attribute. So the class needs no
    # __getattr__, which would slow down every attribute read of every `forward`.
    _own_parameters: dict[str, Parameter | None]
    _own_buffers: dict[str, Tensor | None]
    _own_modules: dict[str, Module | None]
    _non_persistent_buffers_set: set[str]

    training: bool
    bprop: Any = None

    _version = 1
    _optional_state: tuple[str, ...] = ()  # the tensors that a state dict need not have
    _compiled_call: Callable[..., Any] | None = None

    def __init__(self) -> None:
        vars(self).update(
            {kind: {} for kind in _KINDS}, training=True, _non_persistent_buffers_set=set()
        )

    if TYPE_CHECKING:
        forward: Callable[..., Any]

        def __getattr__(self, name: str) -> Any: ...
    else:

        def forward(self, *args, **kwargs):
            """Computes the output. Define it in a subclass, and call the module to run it."""
            raise NotImplementedError(f"{type(self).__name__} does not define forward()")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            from cotan._compile.calls import call_module

            return call_module(self, *args, **kwargs)
        if self._is_hooked:
            return (self._compiled_call or call_with_hooks)(self, *args, **kwargs)
        if self.bprop is not None:
            return call_with_bprop(self, self.bprop, args, kwargs)
        if kwargs:
            # Respelling here spares the layers a wrapper on every call.
            if "x" in kwargs and _has_builtin_forward(self):
                return accepts_spellings(self.forward)(*args, **kwargs)
            return self.forward(*args, **kwargs)
        # The interpreter makes a call without a star in place, which is much quicker.
        return self.forward(args[0]) if len(args) == 1 else self.forward(*args)

    def compile(self, **options: Any) -> None:
        """Compiles this module's calls in place. It takes the options of `cotan.compile`."""
        self._compiled_call = ct.compile(call_with_hooks, **options)
        self._mark_hooked()

    # ---- Registering members ----

    def __setattr__(self, name: str, value: Any) -> None:
        note_module_change()
        kind = self._kind_of(name)
        if isinstance(value, Parameter):
            self._register(_PARAMETERS, name, value, replace=True)
        elif isinstance(value, Module) and kind != _PARAMETERS:
            self._register(_MODULES, name, value, replace=True)
        elif kind is not None:
            self._register(kind, name, value)
        elif isinstance(value, Buffer):
            self._register(_BUFFERS, name, value, replace=True)
        else:
            object.__setattr__(self, name, value)
            if name in HOOK_DICTS:
                self._mark_hooked()
        if isinstance(value, Buffer):
            self._set_persistent(name, value.persistent)

    def __delattr__(self, name: str) -> None:
        note_module_change()
        self._unlist(name)
        object.__delattr__(self, name)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Adds a parameter. `None` reserves the name, as for a missing bias."""
        self._register(_PARAMETERS, name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Adds state that is not trained. Unless `persistent`, `state_dict` leaves it out."""
        self._register(_BUFFERS, name, tensor)
        self._set_persistent(name, persistent)

    def add_module(self, name: str, module: Module | None) -> None:
        """Adds a submodule."""
        self._register(_MODULES, name, module)

    register_module = add_module

    def _kind_of(self, name: str) -> str | None:
        attributes = vars(self)
        for kind in _KINDS:
            if name in attributes.get(kind, ()):
                return kind
        return None

    def _register(self, kind: str, name: str, value: object, replace: bool = False) -> None:
        """Checks and stores a member. With `replace` it may take another attribute's name."""
        self._check_member(kind, name, value, replace)
        self._store(kind, name, value)

    def _check_member(self, kind: str, name: str, value: object, replace: bool = False) -> None:
        label = f"{type(self).__name__}: {_KINDS[kind]} {name!r}"
        if kind not in vars(self):
            raise AttributeError(f"{label} is set before the call to Module.__init__()")
        if not isinstance(name, str):
            raise TypeError(f"{label} needs a string as its name")
        if not name or "." in name:
            raise KeyError(f"{label} needs a name that is not empty and has no dot")
        expected = {_PARAMETERS: Parameter, _BUFFERS: Tensor, _MODULES: Module}[kind]
        if value is not None and not isinstance(value, expected):
            raise TypeError(
                f"{label} must be a {expected.__name__} or None, not {type(value).__name__}"
            )
        if not replace and name not in vars(self)[kind] and hasattr(self, name):
            raise KeyError(f"{label} has the name of an attribute that already exists")

    def _store(self, kind: str, name: str, value: object) -> None:
        note_module_change()
        attributes = vars(self)
        if name not in attributes[kind]:
            self._unlist(name)
        attributes[kind][name] = attributes[name] = value

    def _unlist(self, name: str) -> None:
        if kind := self._kind_of(name):
            del vars(self)[kind][name]
            self._non_persistent_buffers_set.discard(name)

    def _set_persistent(self, name: str, persistent: bool) -> None:
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    # Programs written for PyTorch read and change these three, although they are private.
    _parameters = members_property(_PARAMETERS)
    _buffers = members_property(_BUFFERS)
    _modules = members_property(_MODULES)

    # ---- Finding members ----

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The direct submodules with their names, each once."""
        seen = set()
        for name, child in self._own_modules.items():
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                yield name, child

    def children(self) -> Iterator[Module]:
        """The direct submodules, each once."""
        return (child for _, child in self.named_children())

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, parents first, with their dotted paths.

        Those in `memo` are skipped. With `remove_duplicate` a shared one comes once.
        """
        seen = set() if memo is None else memo
        if self in seen:
            return
        if remove_duplicate:
            seen.add(self)
        yield prefix, self
        for name, child in self._own_modules.items():
            if child is not None:
                yield from child.named_modules(seen, _join(prefix, name), remove_duplicate)

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        """This module and all below it. With `remove_duplicate` a shared one comes once."""
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def _named_tensors(
        self, kind: str, prefix: str, recurse: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Any]]:
        seen = set()
        owners = self.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, self)]
        for path, owner in owners:
            for name, tensor in getattr(owner, kind).items():
                if tensor is not None and id(tensor) not in seen:
                    if remove_duplicate:
                        seen.add(id(tensor))
                    yield _join(path, name), tensor

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their dotted names. A tied one comes once, under its first name."""
        return self._named_tensors(_PARAMETERS, prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The parameters, each once: the module's own, and with `recurse` then its submodules'."""
        return (param for _, param in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers with their dotted names. A shared one comes once, under its first name."""
        return self._named_tensors(_BUFFERS, prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The buffers, each once: the module's own, and with `recurse` then its submodules'."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def _find(self, kind: str, target: str) -> Any:
        path, _, name = target.rpartition(".")
        member = getattr(self.get_submodule(path), kind).get(name)
        if member is None:
            raise AttributeError(f"{type(self).__name__} has no {_KINDS[kind]} {target!r}")
        return member

    def get_submodule(self, target: str) -> Module:
        """The submodule at a dotted path. The empty path gives this module."""
        module: Module = self._find(_MODULES, target) if target else self
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Puts a module at a dotted path. With `strict`, it must replace one."""
        path, _, name = target.rpartition(".")
        if strict:
            self._find(_MODULES, target)
        self.get_submodule(path).add_module(name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter with a dotted name."""
        param: Parameter = self._find(_PARAMETERS, target)
        return param

    def get_buffer(self, target: str) -> Tensor:
        """The buffer with a dotted name."""
        buffer: Tensor = self._find(_BUFFERS, target)
        return buffer

    # ---- Changing the whole tree ----

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Calls `fn` on every submodule, children before their parent, and last on this one."""
        for child in self.children():
            child.apply(fn)
        traced(fn)(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Sets `training` here and in every submodule. Layers such as `Dropout` read it."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode must be a bool, not {type(mode).__name__}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """The same as `train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Makes all of the parameters trainable, or freezes them."""
        for param in self.parameters():
            param.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Removes the parameters' gradients, or else fills them with zeros."""
        clear_gradients(list(self.parameters()), set_to_none)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Converts each tensor by `fn`. Subclasses extend this for tensors that are not members."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        for param in self._own_parameters.values():
            if param is not None and (converted := fn(data := param.data)) is not data:
                grad = None if param.grad is None else fn(param.grad.detach())
                param.grad = None
                param.data = converted
                param.grad = grad
        for name, buffer in self._own_buffers.items():
            if buffer is not None and is_lazy(buffer):
                buffer.data = fn(buffer.data)
            elif buffer is not None:
                self._store(_BUFFERS, name, fn(buffer))
        return self

    def _convert(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`_apply`, where a buffer that several modules share stays shared."""
        buffers = {buffer: fn(buffer) for buffer in self.buffers(recurse)}

        def convert(tensor: Tensor) -> Tensor:
            return buffers[tensor] if tensor in buffers else fn(tensor)

        return self._apply(convert) if recurse else self._apply(convert, recurse=False)

    def to(self, *args: Any, memory_format: ct.memory_format | None = None, **kwargs: Any) -> Self:
        """Converts the parameters, their gradients and the buffers, as `Tensor.to` would.

        A dtype applies only to floats, and a memory format only to tensors with four axes.
        Parameters stay the same objects, so optimizers and ties hold.
        """
        sample = ct.empty(0, device="cpu").to(*args, **kwargs)
        if not sample.is_floating_point():
            raise ct.DTypeError(f"Module.to: expected a float dtype, not {sample.dtype}")

        def convert(tensor: Tensor) -> Tensor:
            order = memory_format if tensor.dim() == 4 else None
            if tensor.is_floating_point():
                return tensor.to(*args, memory_format=order, **kwargs)
            # An empty float shows where the arguments would send this tensor.
            place = tensor.new_empty(0, dtype=sample.dtype).to(*args, **kwargs).device
            return tensor.to(place, memory_format=order)

        return self._convert(convert)

    def to_empty(self, *, device: ct.device | str | None, recurse: bool = True) -> Self:
        """Gives the parameters and buffers new memory on `device`, and copies nothing into it."""
        return self._convert(lambda tensor: ct.empty_like(tensor, device=device), recurse)

    def share_memory(self) -> Self:
        """Moves the parameters and buffers to memory that forked processes share."""
        for tensor in *self.parameters(), *self.buffers():
            tensor.share_memory_()
        return self

    def cuda(self, device: ct.device | int | None = None) -> Self:
        """Moves the parameters and buffers to a CUDA device, by default the current one."""
        return self.to(cuda_device(device))

    def cpu(self) -> Self:
        """Moves the parameters and buffers to the CPU."""
        return self.to("cpu")

    def type(self, dst_type: ct.dtype | str) -> Self:
        """Converts the float parameters and buffers to a dtype, or to a type like "FloatTensor"."""
        return self.to(device_of_type(dst_type), dtype_of_type(dst_type))

    def float(self) -> Self:
        """Converts the float parameters and buffers to float32."""
        return self.to(ct.float32)

    def double(self) -> Self:
        """Converts the float parameters and buffers to float64."""
        return self.to(ct.float64)

    def half(self) -> Self:
        """Converts the float parameters and buffers to float16."""
        return self.to(ct.float16)

    def bfloat16(self) -> Self:
        """Converts the float parameters and buffers to bfloat16."""
        return self.to(ct.bfloat16)

    # ---- State ----

    def _saved_tensors(self) -> Iterator[tuple[str, Tensor]]:
        for name, tensor in (*self._own_parameters.items(), *self._own_buffers.items()):
            if tensor is not None and name not in self._non_persistent_buffers_set:
                yield name, tensor

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        """Adds the module's own state, without that of its submodules."""
        for name, tensor in self._saved_tensors():
            destination[prefix + name] = tensor if keep_vars or is_lazy(tensor) else tensor.detach()
        if hasattr(self, "get_extra_state"):
            destination[prefix + EXTRA_STATE] = self.get_extra_state()

    def state_dict(
        self,
        destination: dict[str, Tensor] | None = None,
        prefix: str = "",
        keep_vars: bool = False,
    ) -> dict[str, Tensor]:
        """The parameters and persistent buffers by dotted name; a tied one under each of its names.

        The values share the module's memory. They are detached, unless `keep_vars` is set.
        """
        state = OrderedDict() if destination is None else destination
        for hook in self._hooks_in("_state_dict_pre_hooks"):
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(state, prefix, keep_vars)
        for name, child in self._own_modules.items():
            if child is not None:
                child.state_dict(destination=state, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in self._hooks_in("_state_dict_hooks"):
            changed = hook(self, state, prefix, {"version": self._version})
            state = state if changed is None else changed
        return state

    _load_from_state_dict = load_own_state

    def load_state_dict(
        self, state_dict: Mapping[str, Tensor], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copies values into the parameters and buffers. A load that fails changes nothing.

        Without `strict`, missing and unexpected keys are returned instead of being an error. With
        `assign`, the module takes over the values' memory and dtypes instead of copying them.
        """
        return load_state(self, state_dict, strict, assign)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compiled_call"}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        note_module_change()
        vars(self).update(state)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        for name in (*_KINDS, "_non_persistent_buffers_set"):
            vars(twin)[name] = vars(self)[name].copy()
        return twin

    # ---- Printing ----

    def extra_repr(self) -> str:
        """The settings that `repr` shows after the class name."""
        return ""

    def _get_name(self) -> str:
        return type(self).__name__

    def _settings(self, *names: str) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)

    def _describe_children(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._own_modules.items()]

    def __repr__(self) -> str:
        settings, children = self.extra_repr().splitlines(), self._describe_children()
        body = "\n".join(settings + children)
        if children or len(settings) > 1:
            body = "\n" + textwrap.indent(body, "  ") + "\n"
        return f"{self._get_name()}({body})"
