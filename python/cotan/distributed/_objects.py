"""Collectives on Python objects. They are pickled, so the ranks have to trust each other."""

from __future__ import annotations

import pickle
from typing import Any

import cotan as ct
from cotan import Tensor
from cotan._errors import ArgumentError
from cotan.distributed._collectives import all_gather_into_tensor, broadcast
from cotan.distributed._groups import ProcessGroup, refuse_tracing, resolve


def _packed(value: Any) -> Tensor:
    refuse_tracing("a collective on objects")
    return ct.frombuffer(bytearray(pickle.dumps(value)), dtype=ct.uint8)


def _bytes(*shape: int) -> Tensor:
    return ct.zeros(shape, dtype=ct.uint8, device="cpu")


def gathered(value: Any, group: ProcessGroup) -> list[Any]:
    own = _packed(value)
    lengths = ct.empty(group.size(), dtype=ct.int64, device="cpu")
    all_gather_into_tensor(lengths, ct.tensor(len(own), device="cpu"), group)
    rows = _bytes(group.size(), int(lengths.max()))
    rows[group.rank(), : len(own)] = own
    all_gather_into_tensor(rows, rows[group.rank()], group)
    return [pickle.loads(row.numpy().data) for row in rows]  # which ignores the padding


def shared(value: Any, src: int, group: ProcessGroup) -> Any:
    is_source = group._place_of("broadcast_object_list", src) == group.rank()
    data = _packed(value if is_source else None)
    length = ct.tensor(len(data), device="cpu")
    broadcast(length, src, group)
    data = data if is_source else _bytes(int(length))
    broadcast(data, src, group)
    return value if is_source else pickle.loads(data.numpy().data)


def _fill(caller: str, places: list[Any] | None, values: list[Any]) -> None:
    if places is None or len(places) != len(values):
        raise ArgumentError(f"{caller}: the list must have {len(values)} places")
    places[:] = values


def all_gather_object(object_list: list[Any], obj: Any, group: ProcessGroup | None = None) -> None:
    """Puts a copy of each rank's object in its place in the list."""
    if found := resolve("all_gather_object", group):
        _fill("all_gather_object", object_list, gathered(obj, found))


def gather_object(
    obj: Any,
    object_gather_list: list[Any] | None = None,
    dst: int = 0,
    group: ProcessGroup | None = None,
) -> None:
    """As `all_gather_object`, but only rank `dst` has a list."""
    if found := resolve("gather_object", group):
        values = gathered(obj, found)
        if found._place_of("gather_object", dst) == found.rank():
            _fill("gather_object", object_gather_list, values)


def broadcast_object_list(
    object_list: list[Any], src: int = 0, group: ProcessGroup | None = None, device: object = None
) -> None:
    """Fills the list with copies of what it holds on rank `src`."""
    if found := resolve("broadcast_object_list", group):
        _fill("broadcast_object_list", object_list, shared(object_list, src, found))
