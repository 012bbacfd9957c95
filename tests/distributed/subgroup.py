"""Rank 0 waits in a new group, while rank 1 exits or hangs. usage: subgroup.py HOW"""

import sys
import time
from datetime import timedelta

from cotan import distributed as dist

hangs = sys.argv[1] == "hangs"
dist.init_process_group("mpi")
dist.barrier()
dist.destroy_process_group()
dist.init_process_group("mpi", timeout=timedelta(seconds=1 if hangs else 100))
group = dist.new_group()
if dist.get_rank() == 0:
    dist.barrier(group)
elif hangs:
    time.sleep(100)
