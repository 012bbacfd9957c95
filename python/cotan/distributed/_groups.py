"""Process groups."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar

from cotan import _C, _runner
from cotan._C import _distributed as native
from cotan._errors import ArgumentError, CompileError

if TYPE_CHECKING:
    from datetime import timedelta

    from cotan.distributed._mpi import Transport

_DEFAULT_TIMEOUT_SECONDS = 1800


class Backend(str):
    """The names of PyTorch's back ends. Cotan has MPI."""

    MPI, GLOO, NCCL = "mpi", "gloo", "nccl"


class ProcessGroup:
    """Some ranks. `init_process_group` and `new_group` make one."""

    __module__ = "cotan.distributed"

    def __init__(self, transport: Transport, ranks: list[int], timeout: timedelta | None) -> None:
        self._transport, self._handle, self._ranks = transport, transport.handle, ranks
        seconds = _DEFAULT_TIMEOUT_SECONDS if timeout is None else timeout.total_seconds()
        self._timeout, self._side_handle = timeout, transport.side.handle
        for handle in self._handle, self._side_handle:
            native.set_timeout(handle, seconds)

    def rank(self) -> int:
        """This process's place in the group."""
        return self._transport.rank

    def size(self) -> int:
        """How many processes it has."""
        return self._transport.size

    def _place_of(self, caller: str, rank: int) -> int:
        if rank not in self._ranks:
            raise ArgumentError(f"{caller}: there is no rank {rank} among {self._ranks}")
        return self._ranks.index(rank)

    def __deepcopy__(self, memo: object) -> ProcessGroup:
        return self


class GroupMember:
    """`WORLD` is the group of all ranks. `new_group` gives `NON_GROUP_MEMBER` to those left out."""

    WORLD: ClassVar[ProcessGroup | None] = None
    NON_GROUP_MEMBER: ClassVar[Any] = -100


group = GroupMember


def resolve(caller: str, group: ProcessGroup | None) -> ProcessGroup | None:
    """The group that is meant, or None if this process is not in it."""
    if group is GroupMember.NON_GROUP_MEMBER:
        return None
    if GroupMember.WORLD is None:
        raise ArgumentError(
            f"{caller}: the default process group has not been initialized; "
            "call init_process_group('mpi') first"
        )
    if not isinstance(group, ProcessGroup | None):
        raise TypeError(f"{caller}: 'group' must be a ProcessGroup, not {type(group).__name__}")
    return group or GroupMember.WORLD


def refuse_tracing(caller: str) -> None:
    if _C.is_tracing():
        raise CompileError(f"{caller}() would run only while tracing; call it outside")


def is_available() -> bool:
    """Whether mpi4py is installed."""
    return importlib.util.find_spec("mpi4py") is not None


def is_mpi_available() -> bool:
    """Whether mpi4py is installed."""
    return is_available()


def is_gloo_available() -> bool:
    """Whether "gloo" stands for MPI, as it does under `python -m cotan`."""
    return _runner.is_active and is_available()


def is_nccl_available() -> bool:
    """False."""
    return False


def is_torchelastic_launched() -> bool:
    """False: the launcher is `mpiexec`."""
    return False


def is_initialized() -> bool:
    """Whether there is a default group."""
    return GroupMember.WORLD is not None


def _check_backend(caller: str, backend: str | None) -> None:
    names = {part.rpartition(":")[2] for part in (backend or "mpi").lower().split(",")}
    if not names <= ({"mpi", "gloo", "nccl"} if _runner.is_active else {"mpi"}):
        raise ArgumentError(
            f"{caller}: Cotan's back end is 'mpi', not {backend!r}; "
            "under `python -m cotan`, 'gloo' and 'nccl' stand for it"
        )


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: object = None,
    group_name: str = "",
    pg_options: object = None,
    device_id: object = None,
) -> None:
    """Joins the processes that `mpiexec` started. Without that, the group has one.

    From then on, a rank that raises or ends early aborts the job. MPI finds the ranks itself, so
    `world_size` and `rank` are only checked, and the arguments about addresses are ignored.
    `timeout` is how long a rank waits for the others, by default 30 minutes.
    """
    refuse_tracing("init_process_group")
    _check_backend("init_process_group", backend)
    if is_initialized():
        raise ArgumentError("init_process_group: the default process group exists already")
    if not is_available():
        raise ImportError("init_process_group needs mpi4py: pip install 'cotan[mpi]'")
    try:
        from cotan.distributed._mpi import world
    except (ImportError, RuntimeError) as error:
        error.add_note(
            "mpi4py needs an MPI library. `pip install mpich` gives one, with its mpiexec. For "
            "Debian's MPICH or a cluster's own, "
            "`pip install --no-binary mpi4py --force-reinstall mpi4py`"
        )
        raise

    if world_size < 0 and (listed := os.environ.get("WORLD_SIZE", "")).isdecimal():
        world_size = int(listed)
    if world_size not in (-1, world.size) or rank not in (-1, world.rank):
        raise ArgumentError(
            f"init_process_group: the program expects {f'rank {rank} of ' * (rank != -1)}"
            f"{world_size if world_size != -1 else world.size} processes, but MPI made this rank "
            f"{world.rank} of {world.size}; start them all with the `mpiexec -n` of mpi4py's MPI"
        )
    GroupMember.WORLD = ProcessGroup(world, list(range(world.size)), timeout)


def destroy_process_group(group: ProcessGroup | None = None) -> None:
    """Forgets the default group. MPI itself is shut down when the process ends."""
    refuse_tracing("destroy_process_group")
    if resolve("destroy_process_group", group) is GroupMember.WORLD:
        GroupMember.WORLD = None


def new_group(
    ranks: Iterable[int] | None = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: object = None,
    use_local_synchronization: bool = False,
    group_desc: str | None = None,
    device_id: object = None,
) -> ProcessGroup:
    """A group of some ranks, by default all. Every rank calls it, whether it is in it or not.

    With `use_local_synchronization`, only its members need to. `timeout` is by default that of
    `init_process_group`. The other options are ignored.
    """
    from cotan.distributed._objects import gathered

    _check_backend("new_group", backend)
    world = resolve("new_group", None)
    assert world is not None
    members = world._ranks if ranks is None else sorted(ranks)
    if not use_local_synchronization and any(each != members for each in gathered(members, world)):
        raise ArgumentError("new_group: the ranks ask for different groups")
    if not members or len(set(members) & set(world._ranks)) != len(members):
        raise ArgumentError(f"new_group: {members} are not distinct ranks among {world.size()}")
    if world.rank() not in members:
        outsider: ProcessGroup = GroupMember.NON_GROUP_MEMBER
        return outsider
    transport = world._transport.among(members)
    return ProcessGroup(transport, members, world._timeout if timeout is None else timeout)


def get_rank(group: ProcessGroup | None = None) -> int:
    """This process's place in the group, from 0, or -1 if it is not in it."""
    found = resolve("get_rank", group)
    return found.rank() if found else -1


def get_world_size(group: ProcessGroup | None = None) -> int:
    """How many processes the group has, or -1 if this one is not in it."""
    found = resolve("get_world_size", group)
    return found.size() if found else -1


def get_process_group_ranks(group: ProcessGroup | None = None) -> list[int]:
    """The ranks that its processes have in the default group."""
    found = resolve("get_process_group_ranks", group)
    return list(found._ranks) if found else []


def get_backend(group: ProcessGroup | None = None) -> str:
    """Always "mpi"."""
    resolve("get_backend", group)
    return Backend.MPI
