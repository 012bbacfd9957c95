"""As a program for torchrun is written."""

import os
import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
assert int(os.environ["LOCAL_RANK"]) == rank
dist.init_process_group(["gloo", "nccl"][rank], init_method="env://", rank=rank, world_size=size)
model = torch.compile(DistributedDataParallel(torch.nn.Linear(1, 1), find_unused_parameters=True))
for step in range(2):
    model.require_backward_grad_sync = step == 1
    model(torch.tensor([rank + 1.0])).backward()
sys.stdout.write(f"gradient {model.module.weight.grad.item()}\n")
dist.destroy_process_group()
