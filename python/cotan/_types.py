"""Names for the kinds of argument that ops take."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias

if TYPE_CHECKING:
    import numpy as np

    from cotan._C import Tensor

Number: TypeAlias = "float | np.floating[Any] | np.integer[Any] | np.bool_"
Operand: TypeAlias = "Tensor | Number | np.ndarray[Any, Any]"
Real: TypeAlias = "Number | Tensor"
Ints: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Tensors: TypeAlias = "Sequence[Tensor]"
