"""Where pip has put NVIDIA's libraries."""

import os
import sys
from pathlib import Path


def library_folders() -> list[bytes]:
    """In the order of ``sys.path``. CUDA 13 is all in nvidia/cu13, and CUDA 12 in a folder each."""
    return [
        os.fsencode(folder.absolute())
        for entry in sys.path
        if isinstance(entry, str)
        for folder in sorted(Path(entry).glob("nvidia/*/lib"))
    ]
