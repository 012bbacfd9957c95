"""A job of which rank 1 fails in the middle. usage: failing.py CHECKPOINT HOW"""

import os
import signal
import sys

import cotan as ct
from cotan import nn

checkpoint, how = sys.argv[1:]
ct.distributed.init_process_group("mpi")
rank = ct.distributed.get_rank()


class Failure(ct.training.Callback):
    def on_fit_start(self, run):
        sys.stdout.write(f"rank {rank} starts at step {run.step}\n")
        sys.stdout.flush()
        self.due = run.step + 3

    def on_step_end(self, run, logs):
        if rank != 1 or run.step != self.due:
            return
        if how == "raises":
            raise ValueError("a fault of rank 1")
        if how == "exits":
            sys.exit(0)
        if how != "lasts":
            os.kill(os.getpid(), getattr(signal, how))


ct.manual_seed(rank)
net = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Dropout(), nn.Linear(3, 1)))
model = ct.Model(net, nn.MSELoss(), ct.optim.Adam(net.parameters(), 0.1))
data = ct.randn(10, 3), ct.randn(10, 1)
options = {"checkpoint": checkpoint, "checkpoint_every": 2, "resume": True, "progress": False}
try:
    model.fit(data, 3, batch_size=2, callbacks=[Failure()], **options)
finally:
    ct.distributed.destroy_process_group()
