"""Starting MPICH's ranks on this machine alone."""

import os
import shutil
import sysconfig
from pathlib import Path

MPIEXEC = shutil.which("mpiexec.hydra")
LOCALLY = ["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]
SHARED_MEMORY = {"UCX_TLS": "self,sm"}


def library_settings(folder: Path) -> dict[str, str]:
    """Links Debian's MPICH in `folder` as libmpi.so.12, the name that mpi4py's wheel asks for."""
    library = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH") or "", "libmpich.so.12")
    if not library.exists():
        return {}
    (folder / "libmpi.so.12").symlink_to(library)
    paths = filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")])
    return {"LD_LIBRARY_PATH": os.pathsep.join(paths), "MPI4PY_MPIABI": "mpich"}
