"""The memory behind a tensor, and making a tensor view other memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, SupportsIndex

from cotan import _C, _dtypes
from cotan._C import Tensor, ops
from cotan._checks import checked_tensor
from cotan._copying import AnyTensor
from cotan._errors import ArgumentError, CompileError, DeviceError, DTypeError, ShapeError
from cotan._formats import MemoryFormat, contiguous_format
from cotan._methods import tensor_method
from cotan._placement import DeviceLike
from cotan._size import Size
from cotan._types import Ints

__all__ = ["TypedStorage", "UntypedStorage", "is_storage", "resize_as_"]


class _Storage:
    def __init__(self, vector: Tensor) -> None:
        if not isinstance(vector, Tensor):
            raise NotImplementedError("a storage can only be taken from a tensor")
        self._vector = vector
        self.device, self.is_cuda = vector.device, vector.is_cuda

    def data_ptr(self) -> int:
        """The address of the memory, which all of its views have in common."""
        return self._vector.data_ptr()

    def size(self) -> int:
        """The number of elements."""
        return self._vector.numel()

    __len__ = size

    def element_size(self) -> int:
        """The bytes in one element."""
        return self._vector.itemsize

    def nbytes(self) -> int:
        """The bytes in all of the elements."""
        return self._vector.nbytes

    def tolist(self) -> Any:
        """The elements as a list."""
        return self._vector.tolist()

    def __getitem__(self, position: SupportsIndex) -> float:
        return self._vector[position].item()

    def is_shared(self) -> bool:
        """Whether other processes can be given this very memory."""
        return is_shared(self._vector)


class UntypedStorage(_Storage):
    """All of the memory behind a tensor, as bytes."""

    __module__ = "cotan"

    def __init__(self, vector: Tensor) -> None:
        super().__init__(vector)
        self._elements = vector
        self._vector = vector.view(_dtypes.uint8)  # type: ignore[arg-type]

    @classmethod
    def from_file(cls, filename: Any, shared: bool = False, nbytes: int = 0) -> UntypedStorage:
        """The first ``nbytes`` of a file. They are copied, unless ``shared`` asks for a mapping.

        Writes to a mapping reach the file, which must not be cut while the storage lasts.
        """
        import mmap  # here, to keep `import cotan` quick

        with open(filename, "r+b" if shared else "rb") as file:
            if not 0 <= nbytes <= (size := file.seek(0, 2)):
                raise ArgumentError(f"from_file: nbytes is {nbytes}, but {filename!r} has {size}")
            if shared and nbytes:
                return cls(_C.from_buffer(mmap.mmap(file.fileno(), nbytes)))
            return cls(_C._files.read_elements((file.fileno(), size), 0, _dtypes.uint8, [nbytes]))

    def untyped(self) -> UntypedStorage:
        """This storage."""
        return self

    def __getitem__(self, position: SupportsIndex | slice) -> Any:
        if not isinstance(position, slice):
            return super().__getitem__(position)
        if position.step not in (None, 1):
            raise ArgumentError("a storage is sliced in steps of 1")
        return UntypedStorage(self._vector[position])


class TypedStorage(_Storage):
    """All of the memory behind a tensor, as elements of its dtype."""

    __module__ = "cotan"

    def __init__(self, vector: Tensor) -> None:
        super().__init__(vector)
        self._elements = vector
        self.dtype = vector.dtype

    def untyped(self) -> UntypedStorage:
        """The same memory as bytes."""
        return UntypedStorage(self._vector)


def is_storage(obj: object, /) -> bool:
    """Whether ``obj`` is what ``storage`` or ``untyped_storage`` gives."""
    return isinstance(obj, _Storage)


def _memory_of(function: str, tensor: Tensor) -> Tensor:
    if _C.is_tracing():
        raise CompileError(f"{function}: a graph lays out its own memory; do this outside of it")
    return tensor._whole_storage()


@tensor_method
def untyped_storage(self: Tensor) -> Any:
    """All of the memory that this tensor views a part of, as bytes."""
    return UntypedStorage(_memory_of("untyped_storage", self))


@tensor_method
def storage(self: Tensor) -> Any:
    """All of the memory that this tensor views a part of, as elements."""
    return TypedStorage(_memory_of("storage", self))


@tensor_method
def is_set_to(self: Tensor, tensor: Tensor) -> bool:
    """Whether the two view the same memory in the same way."""
    other = checked_tensor("is_set_to", "tensor", tensor)
    own, theirs = ((x.data_ptr(), x.dtype, x.shape, x.stride()) for x in (self, other))
    return own == theirs


def _view_of(
    function: str, memory: Tensor, offset: int, shape: Size, order: MemoryFormat | None = None
) -> Tensor:
    """A dense view. Memory that is too small is replaced by a longer copy."""
    if order not in (None, contiguous_format):
        raise NotImplementedError(f"{function}: memory_format={order!r} is not implemented")
    if offset < 0 or min(shape, default=0) < 0:
        raise ShapeError(f"{function}: the shape {list(shape)} at {offset} has a negative number")
    if (missing := offset + shape.numel() - memory.numel()) > 0:
        memory = ops.cat([memory, memory.new_empty(missing)])
    return memory.narrow(0, offset, shape.numel()).view(shape)


@tensor_method
def resize_(self: AnyTensor, *size: Ints, memory_format: MemoryFormat | None = None) -> AnyTensor:
    """Reads the memory in a new shape. If it must grow, other views stay with the old memory."""
    sizes: Any = size[0] if len(size) == 1 and isinstance(size[0], Sequence) else size
    if Size(sizes) != self.shape:
        if self.requires_grad:
            raise RuntimeError("resize_: a tensor that requires grad cannot be resized")
        memory = _memory_of("resize_", self)
        self.data = _view_of("resize_", memory, self.storage_offset(), Size(sizes), memory_format)
    return self


@tensor_method
def resize_as_(
    self: AnyTensor, the_template: Tensor, memory_format: MemoryFormat | None = None
) -> AnyTensor:
    """``resize_`` to the shape of another tensor."""
    shape = checked_tensor("resize_as_", "the_template", the_template).shape
    return resize_(self, shape, memory_format=memory_format)


@tensor_method
def set_(
    self: AnyTensor,
    source: Any = None,
    storage_offset: int = 0,
    size: Ints | None = None,
    stride: Ints | None = None,
) -> AnyTensor:
    """Makes this tensor view a tensor or a storage, or the part that the layout gives."""
    if self.requires_grad and (_C.is_grad_enabled() or not self.is_leaf):
        raise RuntimeError("set_: the tensor requires grad; assign to its .data instead")
    if isinstance(source, UntypedStorage | TypedStorage):
        elements = source._elements
        view = elements.view(self.dtype) if isinstance(source, UntypedStorage) else elements  # type: ignore[arg-type]
    else:
        view = self.new_empty(0) if source is None else checked_tensor("set_", "source", source)
    if view.dtype is not self.dtype:
        raise DTypeError(f"set_: the tensor is {self.dtype.name}, but the source {view.dtype.name}")
    if view.requires_grad and _C.is_grad_enabled():
        raise RuntimeError("set_: no gradient would reach the source; detach it, or use copy_")
    offset = view.storage_offset() + storage_offset
    if size is None and (storage_offset or stride is not None):
        raise ArgumentError("set_: an offset or strides need a size")
    if size is not None and stride:
        view = view.as_strided(size, stride, offset)
    elif size is not None:
        view = _view_of("set_", _memory_of("set_", view), offset, Size(size))  # type: ignore[arg-type]
    self.data = view
    return self


@tensor_method
def share_memory_(self: AnyTensor) -> AnyTensor:
    """Moves the tensor to memory that the processes which it is passed to share with this one.

    Views that were taken earlier stay with the old memory.
    """
    from cotan import _sharing

    if not self.is_cpu:
        raise DeviceError(f"share_memory_: processes cannot share memory on {self.device}")
    if not is_shared(self):
        memory = _sharing.shared_copy(_memory_of("share_memory_", self))
        self.data = memory.as_strided(self.shape, self.stride(), self.storage_offset())
    _sharing.pass_by_reference(type(self))
    return self


@tensor_method
def is_shared(self: Tensor) -> bool:
    """Whether ``share_memory_`` has moved this memory."""
    from cotan import _sharing

    return _sharing.mapping_of(_memory_of("is_shared", self)) is not None


@tensor_method
def pin_memory(self: Tensor, device: DeviceLike | None = None) -> Tensor:
    """This tensor. Cotan pins no memory: it copies to a device from any."""
    return self


@tensor_method
def record_stream(self: Tensor, stream: object) -> None:
    """Does nothing: a device has one queue, so no memory is reused too early."""


@tensor_method
def is_pinned(self: Tensor, device: DeviceLike | None = None) -> bool:
    """False: no memory is pinned."""
    return False
